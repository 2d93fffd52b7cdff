"""The finished runs of a comparison, kept on disk until it ends, so that a kill loses only one."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from openset.errors import OpenSetError
from openset.runtime.files import atomic_write
from openset.runtime.messages import counted, log
from openset.runtime.processes import Processes

FOLDER = ".unfinished"


class Journal:
    def __init__(self, output: Path | None, protocol: Any, *, resume: bool, force: bool) -> None:
        """`protocol` is all that decides the results, as plain values."""
        self._folder = output and output / FOLDER
        text = json.dumps(protocol, sort_keys=True).encode()
        self._content: dict[str, Any] = {"protocol": hashlib.sha256(text).hexdigest(), "runs": {}}
        if resume and output is None:
            raise OpenSetError("resume needs the output of the comparison that was interrupted")
        if self._folder is None or not (self._folder / "runs.json").exists():
            return
        if not (resume or force):
            raise OpenSetError(
                f"{output} holds an interrupted comparison; "
                "pass --resume to continue it, or --force to start again"
            )
        if not resume:
            self.close()
            return
        earlier = json.loads((self._folder / "runs.json").read_bytes())
        if earlier["protocol"] != self._content["protocol"]:
            raise OpenSetError("cannot resume: the settings or the data have changed; pass --force")
        self._content = earlier
        log.info("Going on after %s.", counted(len(earlier["runs"]), "finished run"))

    def result_of(self, name: str, run: Callable[[Path | None], Any]) -> Any:
        """`run` gets a file for its last finished epoch, and must give plain values."""
        runs, last_epoch = self._content["runs"], self._folder and self._folder / f"{name}.ckpt"
        if name not in runs:
            self._save()
            runs[name] = run(last_epoch)
            self._save()
            if last_epoch:
                last_epoch.unlink(missing_ok=True)
        return runs[name]

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _save(self) -> None:
        if self._folder and not Processes.current().rank:
            with atomic_write(self._folder / "runs.json", text=True) as out:
                json.dump(self._content, out)
