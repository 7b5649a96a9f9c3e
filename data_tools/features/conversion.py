"""Recipes for features that other tools saved in a format that SimNet doesn't open."""

from pathlib import Path

_BY_NAME = (
    "np.savez('features.npz', names=list(map(str, found)), "
    "features=[np.ravel(found[name]) for name in found]). This expects a row under each image's "
    "name. If the file has an array of names and one of rows, pass those two to np.savez."
)
_IF_TRUSTED = "which can run code when it is opened. If you trust it, convert it in Python: "


def how_to_convert(path: Path) -> str | None:
    """What the file is and the recipe, if it is of a known kind."""
    with path.open("rb") as file:
        start = file.read(100)
    name = repr(str(path))
    if start.startswith(b"\x89HDF"):
        return (
            "is an HDF5 file. Install h5py, and convert it in Python: import h5py, numpy as np; "
            f"found = h5py.File({name}); {_BY_NAME}"
        )
    if start.startswith(b"PK") and b"data.pkl" in start:
        return (
            f"is a PyTorch file, {_IF_TRUSTED}import numpy as np, torch; "
            f"found = torch.load({name}, 'cpu', weights_only=False); {_BY_NAME}"
        )
    if start.startswith(b"\x93NUMPY") and b"'|O'" not in start:
        return (
            "is one array, without the images' names. Convert it in Python, with a name for each "
            f"row: import numpy as np; rows = np.load({name}); "
            "np.savez('features.npz', names=names, features=rows)"
        )
    if start.startswith(b"\x93NUMPY"):
        opening = f"import numpy as np; found = np.load({name}, allow_pickle=True).item()"
    elif start[:1] == b"\x80" or path.suffix.lower() in (".pkl", ".pickle"):
        opening = f"import pickle, numpy as np; found = pickle.load(open({name}, 'rb'))"
    else:
        return None
    return f"is a pickle, {_IF_TRUSTED}{opening}; {_BY_NAME}"
