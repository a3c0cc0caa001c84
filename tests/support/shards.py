"""Make TFRecord and tar files without the library's writers."""

import io
import struct
import tarfile

import numpy as np


def tf_frame(payload):
    import google_crc32c

    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(payload))) + checked(payload)


def tar_bytes(members, kind=tarfile.USTAR_FORMAT, mtime=0):
    """Each member is a name and its content, or its type."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=kind) as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.mtime = mtime
            if isinstance(content, str):
                header.type, header.linkname = content.encode(), "elsewhere"
            else:
                header.size = len(content)
            archive.addfile(header, io.BytesIO(content) if header.size else None)
    return file.getvalue()


def plain(value):
    """With lists for arrays, so that `==` works."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return (
        [plain(each) for each in value]
        if isinstance(value, list)
        else value.tolist()
        if isinstance(value, np.ndarray | np.generic)
        else value
    )


def outcomes(reader):
    """Each sample's data, or its error's reason."""
    from aioiter._cli import inputs

    return [getattr(each, "reason", None) or plain(each.data) for each in inputs.each(reader, "")]
