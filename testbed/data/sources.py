"""Find the files that a source names, downloading them if it is a data set that allows that."""

from urllib.parse import quote

from testbed.data.directories import FileListing, list_directory, list_glob
from testbed.data.known import KnownData
from testbed.data.options import FRAME, SYNTHETIC
from testbed.errors import InputError, listing, unknown
from testbed.files import cache_folder, expanded


def source_names() -> list[str]:
    """The sources that are names, not paths."""
    return [SYNTHETIC, *(known.name for known in KnownData.all())]


def is_name(source: str) -> bool:
    return source.casefold() in map(str.casefold, [FRAME, *source_names()])


def find_files(source: str) -> FileListing:
    path = expanded(source)
    if path.is_dir():
        if (found := list_directory(path)).files:
            return found
        others = listing((file.relative_to(path) for file in found.skipped), 5)
        advice = f" To read {others}, pass a file or a glob." if others else ""
        raise InputError(f"{path} holds no CSV, TSV or Parquet files.{advice}")
    if path.exists():
        return FileListing(path.parent, [path])
    for known in KnownData.all():
        if source.casefold() == known.name.casefold():
            return _fetch(known)
    if (found := list_glob(path)).files:
        return found
    if path.name == source and not path.suffix:
        raise InputError(
            f"no such file or folder, and an {unknown('data set', source, source_names())}"
        )
    raise InputError(f"no file matches {path}.")


def _fetch(known: type[KnownData]) -> FileListing:
    folder = cache_folder() / known.name
    advice = f"put them in {folder}, or pass their folder as --data"
    if not known.downloads:
        if (found := list_directory(folder)).files:
            return found
        where = known.homepage or "its publisher"
        raise InputError(
            f"{known.name} cannot be downloaded. Get its files from {where} and {advice}."
        )

    import pooch  # slow to import, and seldom needed

    for name, digest in known.downloads.items():  # pooch would overwrite a file that differs
        if (path := folder / name).exists() and (actual := pooch.file_hash(path)) != digest:
            raise InputError(
                f"{path} has SHA-256 {actual}, expected {digest}. Move it away to download the "
                f"published file, or pass {folder} as --data to read it as it is."
            )
    urls = {name: known.base_url + quote(name) for name in known.downloads}
    try:
        for name, digest in known.downloads.items():
            pooch.retrieve(urls[name], f"sha256:{digest}", name, folder)
    except (OSError, ValueError) as error:
        cause = "a file's SHA-256 is wrong" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"could not download {known.name} ({cause}). "
            f"Get {' and '.join(urls.values())}, and {advice}."
        ) from None
    return FileListing(folder, [folder / name for name in known.downloads])
