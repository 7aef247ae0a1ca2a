"""Zip archives whose stated sizes can be trusted: saved models, workbooks and sets of images."""

import copy
import zipfile

_BLOCK_BYTES = 2**20  # small beside any limit, and large enough that zlib does all the work


def unpacked_size(archive: zipfile.ZipFile) -> int:
    """The sum of the sizes that the members state. `check_stated_sizes` says whether they are true."""
    return sum(member.file_size for member in archive.infolist())


def check_stated_sizes(archive: zipfile.ZipFile) -> None:
    """Raise `BadZipFile` unless each member unpacks to the size that it states. This holds one block at a time.

    `ZipFile.read` unpacks up to 2 GiB of a member before it cuts that to the stated size. With bzip2 or LZMA even a
    read of one block has no bound, so those are refused.
    """
    for member in archive.infolist():
        if member.compress_type == zipfile.ZIP_STORED:
            size = member.compress_size
        elif member.compress_type == zipfile.ZIP_DEFLATED:
            longer = copy.copy(member)
            longer.file_size += 1  # so that the read goes on past the stated end, if there is more
            size = 0
            with archive.open(longer) as stream:
                while block := stream.read(_BLOCK_BYTES):
                    size += len(block)
        else:
            raise zipfile.BadZipFile(f"{member.filename} is packed by another method than deflate, the usual one")
        if size != member.file_size:
            raise zipfile.BadZipFile(f"{member.filename} does not unpack to the size that it states")
