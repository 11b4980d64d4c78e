"""Fine-tunes the colour view on the captures of one rig."""
