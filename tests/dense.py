"""Slow and plain references, written from the conventions alone, for the tests of the numerical core."""

import numpy as np
from scipy import ndimage, sparse


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))


def about_centre(shape, shift=(0, 0), degrees=0, zoom=1, shear=0, tilt=0):
    """Return a matrix on (x, y, 1) that acts about the centre of a frame; `shift` is (row, col)."""
    cosine, sine = zoom * np.cos(np.radians(degrees)), zoom * np.sin(np.radians(degrees))
    centre = np.array([[1, 0, (shape[1] - 1) / 2], [0, 1, (shape[0] - 1) / 2], [0, 0, 1]])
    matrix = np.array([[cosine, shear - sine, shift[1]], [sine, cosine, shift[0]], [tilt, -tilt / 2, 1]])
    matrix = centre @ matrix @ np.linalg.inv(centre)
    return matrix / matrix[2, 2]


def moved(matrix, points):
    """Apply a matrix on (x, y, 1) to points of shape (2, ...) in (row, col)."""
    x, y, depth = (a * points[1] + b * points[0] + c for a, b, c in matrix)
    return np.array([y / depth, x / depth])


def flows(matrices, shape):
    pixels = np.indices(shape, float)
    return np.array([moved(matrix, pixels) - pixels for matrix in matrices])


def motion_error(matrices, truth, shape):
    """Return each frame's RMS distance between two motions, in frame pixels."""
    return np.sqrt(np.mean(np.sum((flows(matrices, shape) - flows(truth, shape)) ** 2, axis=1), axis=(1, 2)))


def output_shape(frame_shape, scale):
    return tuple(round(float(size)) for size in np.multiply(frame_shape, scale))


def on_output(points, frame_shape, scale):
    """Take (2, ...) points of the reference frame to the output."""
    factors = np.divide(output_shape(frame_shape, scale), frame_shape)
    return np.array([factor * (axis + 0.5) - 0.5 for factor, axis in zip(factors, points, strict=True)])


def inside(points, shape, slack=1e-6):
    return np.all([(axis >= -slack) & (axis <= size - 1 + slack) for axis, size in zip(points, shape, strict=True)], 0)


def bilinear_matrix(points, shape):
    """Return the matrix that samples an image at (2, ...) points, as a product of tents. The edges extend."""
    down, right = (
        np.clip(1 - np.abs(np.clip(axis.reshape(-1, 1), 0, size - 1) - np.arange(size)), 0, None)
        for axis, size in zip(points, shape, strict=True)
    )
    return (down[:, :, None] * right[:, None, :]).reshape(len(down), -1)


def blur_matrix(kernel, shape):
    """Return the sparse matrix of the convolution with a kernel of odd shape, on a mirrored image."""
    index = np.arange(shape[0] * shape[1])
    padded = np.pad(index.reshape(shape), [(size // 2,) * 2 for size in kernel.shape], "symmetric")
    sources = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape)
    values = np.broadcast_to(kernel[::-1, ::-1], sources.shape)
    return sparse.csr_array((values.ravel(), (index.repeat(kernel.size), sources.ravel())), (index.size,) * 2)


def impulse_response(blur):
    impulse = np.zeros((2 * blur.radius + 1,) * 2, blur.dtype)
    impulse[blur.radius, blur.radius] = 1
    return blur(impulse)


def blur_first_matrix(flow, scale, psf):
    """Return W for a (K, 2, h, w) flow. Only the taps of the blur are fastsr's."""
    frame_shape, shape = flow.shape[2:], output_shape(flow.shape[2:], scale)
    points = on_output(np.moveaxis(flow + np.indices(frame_shape), 1, 0), frame_shape, scale)
    kernel = impulse_response(psf.blur(np.divide(shape, frame_shape), np.float64))
    return (bilinear_matrix(points, shape) * inside(points, shape).reshape(-1, 1)) @ blur_matrix(kernel, shape)


def warp_first_matrix(matrices, frame_shape, scale, psfs):
    """Return W as decimate . blur . warp, for rigid motion and a whole scale."""
    shape, blocks = output_shape(frame_shape, scale), []
    for matrix, psf in zip(matrices, psfs, strict=True):
        kernel = impulse_response(psf.blur(np.full(2, float(scale)), np.float64))
        radius = len(kernel) // 2
        fine = tuple((size - 1) * scale + 1 + 2 * radius for size in frame_shape)
        warp = bilinear_matrix(on_output(moved(matrix, (np.indices(fine) - radius) / scale), frame_shape, scale), shape)
        kept = np.arange(len(warp)).reshape(fine)[radius:-radius:scale, radius:-radius:scale].ravel()
        seen = inside(on_output(moved(matrix, np.indices(frame_shape)), frame_shape, scale), shape)
        blocks.append(blur_matrix(kernel, fine)[kept] @ warp * seen.reshape(-1, 1))
    return np.vstack(blocks)


def difference_matrix(shape):
    """Return D, the differences of neighbours along rows and along columns."""
    down, right = (sparse.csr_array(np.diff(np.eye(size), axis=0)) for size in shape)
    return sparse.vstack([sparse.kron(down, np.eye(shape[1])), sparse.kron(np.eye(shape[0]), right)]).tocsr()


def interpolated(frame, scale):
    """Return a frame enlarged by cubic splines, the baseline that a reconstruction must beat."""
    factors = [*np.broadcast_to(scale, 2), 1][: frame.ndim]
    return ndimage.zoom(frame.astype(float), factors, order=3, mode="reflect", grid_mode=True)


def gain(image, burst, scale=2, part=np.s_[:, :]):
    """Return the decibels by which a part of an image is nearer the truth than the interpolated reference."""
    baseline = interpolated(burst.frames[0], scale)
    return 20 * np.log10(rms((baseline - burst.truth)[part]) / rms((image - burst.truth)[part]))


def photograph(scene, flow, margin, rng, psf=0.4, noise=2.0):
    """Return frames of a scene at a scale of 2 under any (K, 2, h, w) flow."""
    blurred = ndimage.gaussian_filter(scene.astype(float), 2 * psf)
    points = 2 * (flow + np.indices(flow.shape[2:]) + 0.5) - 0.5 + margin
    frames = np.array([ndimage.map_coordinates(blurred, each, order=3, mode="mirror") for each in points])
    return (frames + np.random.default_rng(rng).normal(0, noise, frames.shape)).astype(np.float32)


def mosaic(frames, pattern):
    """Return what a sensor with a Bayer pattern such as "RGGB" keeps of (K, h, w, 3) frames."""
    raw = np.empty(frames.shape[:3], frames.dtype)
    for index, letter in enumerate(pattern):
        place = np.s_[:, index // 2 :: 2, index % 2 :: 2]
        raw[place] = frames[..., "RGB".index(letter)][place]
    return raw
