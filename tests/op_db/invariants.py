"""For factors that are not unique: what every right answer has in common. That is the values, the matrix that the
factors make, and the products that show their vectors to be orthonormal."""


def of_eigh(values, vectors):
    return [values, vectors * values.unsqueeze(-2) @ vectors.mH, vectors.mH @ vectors]


def of_svd(u, values, vh):
    count = values.shape[-1]
    if u.dim() < 2 or min(u.shape[-1], vh.shape[-2]) < count:  # Without vectors.
        return [u, values, vh]
    return [values, u[..., :count] * values.unsqueeze(-2) @ vh[..., :count, :], u.mH @ u, vh @ vh.mH]


def of_svd_with_v(u, values, v):
    return of_svd(u, values, v.mH)
