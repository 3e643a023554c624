"""The memory that Linux control groups leave to this process, as in a container or batch job."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Files(NamedTuple):
    limit: str
    usage: str
    #: What starts the names in memory.stat that count the groups below too.
    prefix: str


#: By the controller's name, which is also its folder. Version 2 has none.
_VERSIONS = {
    "": _Files("memory.max", "memory.current", ""),
    "memory": _Files("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def room_in_groups() -> Iterator[int]:
    """The bytes left under the limit of this process's group, and of each group above it."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in _VERSIONS.keys() & controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                for level in (group, *group.parents):
                    # A container sees its own group as the root, and "max" means no limit.
                    with suppress(OSError, ValueError):
                        yield _room(MOUNT / controller / level, _VERSIONS[controller])


def _room(group: Path, files: _Files) -> int:
    limit, usage = (int((group / name).read_text()) for name in (files.limit, files.usage))
    with suppress(OSError):
        # Cached files count as used, but give way.
        counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        usage -= sum(int(counts.get(f"{files.prefix}{x}_file", 0)) for x in ("active", "inactive"))
    return max(0, limit - usage)
