"""What each camera gives by itself: its samples, its noise, its light, and whether it sees at all."""
