"""Reaching the addresses in a saved job, which keeps no credentials."""

import contextlib
from collections.abc import Iterator, MutableSequence

from ..protos.credentials import redacted, with_credentials_of
from ..protos.errors import InputError
from ..protos.job_pb2 import JobProto
from ..tables.filesystem.files import is_address
from ..tables.filesystem.path import StoragePath
from .compat import paddle


def restore_credentials(job: JobProto, folder: str) -> None:
    """Give the job's addresses, in place, the credentials of the folder that it was saved in.

    Only addresses in the same store get them, and only if the store accepts them there. The others are left to the
    environment's credentials.
    """
    if job.publish:
        job.publish = with_credentials_of(folder, job.publish)
    accepted: dict[str, bool] = {}  # by folder, since a job may name thousands of files
    for addresses in _addresses_by_flag(job).values():
        for number, address in enumerate(addresses):
            restored = with_credentials_of(folder, address)
            if restored == address:
                continue
            parent = address.partition("?")[0].rpartition("/")[0]
            if parent not in accepted:
                accepted[parent] = _is_accepted(restored)
            if accepted[parent]:
                addresses[number] = restored


@contextlib.contextmanager
def asking_for_credentials(saved: JobProto | None) -> Iterator[None]:
    """Add what to give again to an error about one of a saved job's addresses."""
    try:
        yield
    except InputError as error:
        for flag, addresses in _addresses_by_flag(saved or JobProto()).items():
            bare = (address for address in addresses if is_address(address) and redacted(address) == address)
            if any(address.partition("?")[0].rstrip("/") in str(error) for address in bare):
                raise InputError(
                    f"{error}. A saved job keeps no passwords: if this address needs one, give it again with {flag}, "
                    "or set the credentials in the environment"
                ) from None
        raise


def _addresses_by_flag(job: JobProto) -> dict[str, MutableSequence[str]]:
    return {
        "--train": job.input.train or paddle.fields.file_list(job),
        "--train FOLDER": job.input.train_folders,
        "--test": job.input.test,
        "--validation": job.input.validation,
        "--set checkpoint_path=ADDRESS": job.checkpoint_path,
    }


def _is_accepted(address: str) -> bool:
    try:
        StoragePath(address).info()
    except InputError:
        return False
    return True
