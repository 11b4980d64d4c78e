"""The colour view's full-size passes. Each works row by row, so that its intermediates stay in the cache."""

from duolens.runtime.backends.kernels.color_view.align import compare, locate, rescale, shrink_mosaic, shrink_plane
from duolens.runtime.backends.kernels.color_view.blend import blend_mosaic, blend_plane
from duolens.runtime.backends.kernels.color_view.display import display, display_rgb
from duolens.runtime.backends.kernels.color_view.gather import gather
from duolens.runtime.backends.kernels.color_view.sharpen import sharpen_plane, sharpen_sites
from duolens.runtime.backends.kernels.color_view.unpack import rgb_of_yuv, unpack, unpack_rgb

COLOR_VIEW_KERNELS = (
    *(unpack, unpack_rgb, rgb_of_yuv, rescale, shrink_mosaic, shrink_plane),
    *(sharpen_plane, sharpen_sites, blend_mosaic, blend_plane),
    *(locate, compare, gather, display, display_rgb),
)
