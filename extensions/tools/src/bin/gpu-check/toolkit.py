"""Links the CUDA headers and NVRTC that Python's packages hold into the folder that is given, as a toolkit has them."""
import pathlib
import sys

folder, roots = pathlib.Path(sys.argv[1]), [pathlib.Path(root) for root in sys.path if root]
for part, patterns in {
    "include": ["nvidia/*/include/*", "triton/backends/nvidia/include/*"],
    "lib": ["nvidia/*/lib/libnvrtc*"],
}.items():
    (folder / part).mkdir()
    for found in (found for pattern in patterns for root in roots for found in root.glob(pattern)):
        if not (folder / part / found.name).exists():
            (folder / part / found.name).symlink_to(found.resolve())
