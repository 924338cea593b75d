"""What `batchloom plan` knows of a run's size. Each stage in turn refines it, and adds the disk that it needs."""

from dataclasses import dataclass, replace

from batchloom.storage.groups import Facts

INDEX_BYTES = 8


@dataclass
class Estimate:
    budget: int
    last_version: Facts | None

    files_to_parse: int = 0
    rows: float = 0
    values: float = 0
    """How many features a row has, or for sparse rows how many entries."""
    sparse: bool = False
    parsed_bytes: float = 0
    train: float = 0
    held_out: float = 0
    balanced: float | None = None
    """The train examples after balancing."""
    copies: float = 0
    """Examples that are stored a second time."""
    reorders: bool = False

    rows_estimated: bool = False
    examples_estimated: bool = False
    may_oversample: bool = False
    """Whether oversampling adds examples that are not counted yet."""
    may_widen: bool = False
    """Whether one-hot encoding adds columns that are not counted yet."""
    may_add_columns: bool = False
    """Whether a join or a function does."""

    cache_bytes: float = 0
    store_bytes: float = 0
    scratch_bytes: float = 0
    moved_bytes: float = 0
    """The most data that one stage handles."""

    @property
    def examples(self) -> float:
        """How many examples are stored, in all subsets and with repeats."""
        return (self.train if self.balanced is None else self.balanced) + self.held_out + self.copies

    def add_an_index_a_row(self) -> None:
        self.cache_bytes += self.rows * INDEX_BYTES
        self.moved_bytes = max(self.moved_bytes, self.parsed_bytes)

    def multiply(self, growth: float) -> None:
        """Scale the estimate from a parsed sample up to the whole source."""
        self.rows, self.parsed_bytes = self.rows * growth, self.parsed_bytes * growth
        self.cache_bytes = self.moved_bytes = self.parsed_bytes

    def for_a_fold(self) -> "Estimate":
        """An estimate of the same data that needs no disk yet."""
        return replace(self, cache_bytes=0, store_bytes=0, scratch_bytes=0)

    def add_needs_of(self, fold: "Estimate") -> None:
        """The folds run one after another, so they use the same scratch and memory."""
        self.cache_bytes += fold.cache_bytes
        self.store_bytes += fold.store_bytes
        self.scratch_bytes = max(self.scratch_bytes, fold.scratch_bytes)
        self.moved_bytes = max(self.moved_bytes, fold.moved_bytes)
