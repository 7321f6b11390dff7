"""Ways to corrupt files and bytes, as a bad disk would."""


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def damaged_copies(data):
    """Yield, for each byte, a copy with a bit of it flipped and a copy truncated before it."""
    for index in range(len(data)):
        yield data[:index] + bytes([data[index] ^ 1 << index % 8]) + data[index + 1 :]
        yield data[:index]
