def rope(pos, dim, theta):
    return (pos.double() / theta).float()
