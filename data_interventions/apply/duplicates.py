"""De-duplication across shards, around datatrove's merge of MinHash buckets.

The signatures are the study's: datatrove's own need a word tokenizer, take all numbers for equal
and skip short texts. Each pair that shares a bucket is compared as in the study, and the later one
goes.
"""

import io
import resource
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from datatrove.pipeline.dedup import MinhashConfig, MinhashDedupBuckets
from datatrove.utils.hashing import HashConfig
from xxhash import xxh3_128_digest

from data_interventions.apply.batch import Batch, find
from data_interventions.apply.places import Output
from data_interventions.apply.recipe import DedupStep, Recipe, lost
from data_interventions.arrays import Array, Ints, Mask
from data_interventions.corpus.fields import is_null
from data_interventions.sources.documents import id_hash
from data_interventions.text.minhash import SKETCH, are_duplicates, bucket_keys, sketch
from data_interventions.text.words import normalised

#: datatrove's: a bucket's key, and the record's number in its task.
_SIGNATURE = np.dtype([("high", "<u8"), ("low", "<u8"), ("record", "<u4")])
#: datatrove's: the file and the number of a record, and those of the next with its key.
_PAIR = np.dtype([(name, "<u4") for name in ("file", "record", "later_file", "later")])
_TASKS_A_BUCKET, _AT_ONCE = 8, 2**12


@dataclass(frozen=True)
class Duplicates:
    """A task's shards follow one another, so records are in one order for any number of tasks.

    Those that the study dropped go into a second set of files, after all others. So of the sample's
    copies, the one stays that it kept.
    """

    step: DedupStep
    recipe: Recipe
    folder: Output
    scratch: Path
    tasks: int

    @property
    def _is_near(self) -> bool:
        return self.step.dedup.method == "near"

    @property
    def buckets(self) -> int:
        if not self._is_near:
            return -(-self.tasks // _TASKS_A_BUCKET)
        return len(self._bands(np.empty(0, SKETCH)))

    def _bands(self, sketches: Array) -> Array:
        return np.stack(list(bucket_keys(lambda: [sketches], self.step.dedup.similarity)))

    def sign(self, shards: Iterable[Iterator[Batch]], task: int) -> None:
        """The first pass, over the records of a task that have come as far as this step."""
        parts, starts = defaultdict[tuple[int, int], list[Array]](list), [0]
        with self.folder.writing(f"sketches/{task}", self.scratch) as path, path.open("wb") as file:
            for batches in shards:
                starts.append(starts[-1])
                for batch in batches:
                    rows = self._compared(batch)
                    is_late = self._were_dropped(batch, rows)
                    for bucket, which, keys in self._keys(batch, rows, file):
                        signatures = np.empty(len(keys), _SIGNATURE)
                        # datatrove reads keys below a prime of 61 bits.
                        signatures["high"], signatures["low"] = keys[:, 0] >> 4, keys[:, -1]
                        signatures["record"] = starts[-1] + rows[which]
                        for late in (False, True):
                            own = signatures[is_late[which] == late]
                            parts[bucket, task + late * self.tasks].append(own)
                    starts[-1] += len(batch.records)
        for (bucket, number), some in parts.items():
            if len(signatures := np.concatenate(some)):
                order = np.lexsort((signatures["low"], signatures["high"]))
                name = f"signatures/bucket_{bucket:03d}/{number:05d}.minhash.sig"
                self.folder.write(name, signatures[order].tobytes(), self.scratch)
        self.folder.write(f"starts/{task}", np.array(starts, "<i8").tobytes(), self.scratch)

    def _were_dropped(self, batch: Batch, rows: Ints) -> Mask:
        """By the study. Cutting a text is slow, so its id is looked up first."""
        marks, array = np.zeros(len(rows), bool), partial(self.recipe.array, self.step.key)
        if len(dropped := array("dropped")):
            ids = np.fromiter(map(id_hash, batch.ids(rows)), np.uint64)
            likely = find(array("dropped_ids"), ids) >= 0
            some = rows[likely]
            marks[likely] = batch.are_listed(some, batch.originals(some), dropped)[0]
        return marks

    def _compared(self, batch: Batch) -> Ints:
        """The rows to compare, once those without the field are settled."""
        rows, own = batch.rows, self.step.dedup
        if own.field is None:
            batch.copies[rows] = 1
            return rows
        lacks = np.array(list(map(is_null, batch.values(own.field, rows))), bool)
        unwanted = lost(lacks, rows, batch, self.step.key, own.field, own.missing)
        batch.drop(rows[unwanted], self.step.key)
        return rows.compress(~lacks)

    def _keys(
        self, batch: Batch, rows: Ints, file: io.BufferedWriter
    ) -> Iterator[tuple[int, Array | slice, Array]]:
        """A bucket, which of the rows have a key in it, and those keys."""
        own = self.step.dedup
        if self._is_near:
            sketches = np.zeros(len(batch.records), SKETCH)
            sketches[rows] = sketch(batch.texts(rows), own.words)
            file.write(sketches.tobytes())
            for band, keys in enumerate(self._bands(sketches[rows])):
                yield band, slice(None), keys[:, None]
            return
        if own.field:
            values = [normalised(str(value)) for value in batch.values(own.field, rows)]
        else:
            values = batch.texts(rows)
        digests = b"".join(xxh3_128_digest(value.encode()) for value in values)
        keys = np.frombuffer(digests, "<u8").reshape(-1, 2)
        for bucket in range(self.buckets):
            which = keys[:, 1] % self.buckets == bucket
            yield bucket, which, keys[which]

    def match(self, bucket: int) -> None:
        """Merge the signatures of a bucket, and send each pair to the task of its later record."""
        with suppress(ValueError, OSError):  # each task's file is open at once
            resource.setrlimit(
                resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
            )
        config = MinhashConfig(
            num_buckets=self.buckets, hashes_per_bucket=2, hash_config=HashConfig(hash_fc="sha1")
        )
        places = ((self.folder / name).for_datatrove for name in ("signatures", "merged"))
        merge = MinhashDedupBuckets(*places, config=config, lines_to_buffer=_AT_ONCE)
        with self.folder.opened():
            merge.run(None, bucket, self.buckets)
        pairs = np.frombuffer(self.folder.read(f"merged/{bucket:05d}_00.dups") or b"", _PAIR)
        tasks = pairs["later_file"] % self.tasks
        for task in np.unique(tasks).tolist():
            self.folder.write(
                f"pairs/{task}/{bucket}", pairs[tasks == task].tobytes(), self.scratch
            )

    def of_shards(self, task: int, shards: range) -> Iterator[Ints]:
        """For each shard of a task, the places of the duplicates to remove."""
        own = self.folder / f"pairs/{task}"
        pairs = np.unique(np.frombuffer(b"".join(own.read(n) or b"" for n in own.names()), _PAIR))
        if self._is_near:
            blocks = (pairs[at : at + _AT_ONCE] for at in range(0, len(pairs), _AT_ONCE))
            pairs = np.concatenate([pairs[:0], *map(self._confirmed, blocks)])
        later = np.unique(pairs["later"]).astype(np.int64)
        starts = np.frombuffer(self.folder.read(f"starts/{task}") or b"", "<i8")
        parts = np.split(later, later.searchsorted(starts[1:-1]))
        for shard, part, start in zip(shards, parts, starts[:-1], strict=True):
            # By their places, since the copies of one text are not to stay or go together.
            rng = np.random.default_rng([self.recipe.salt(self.step.key), shard])
            yield part[rng.random(len(part)) < self.step.dedup.fraction] - start

    def _confirmed(self, pairs: Array) -> Array:
        def sketches(files: Array, records: Array) -> Array:
            starts = records.astype(np.int64) * SKETCH.itemsize
            with self.folder.opened() as (fs, path):
                paths = [f"{path}/sketches/{task}" for task in files % self.tasks]
                ends = (starts + SKETCH.itemsize).tolist()
                found = fs.cat_ranges(paths, starts.tolist(), ends, on_error="raise")
            return np.frombuffer(b"".join(found), SKETCH)

        one, two = (
            sketches(pairs["file"], pairs["record"]),
            sketches(pairs["later_file"], pairs["later"]),
        )
        return pairs[are_duplicates(one, two, self.step.dedup.similarity)]

    def remove(self, batch: Batch, places: Ints) -> None:
        self._compared(batch)
        low, high = places.searchsorted([batch.first, batch.first + len(batch.records)])
        rows = places[low:high] - batch.first
        batch.drop(rows[batch.copies[rows] > 0], self.step.key)
