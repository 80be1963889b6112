from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Keys: TypeAlias = NDArray[np.uint64]
_Longs: TypeAlias = NDArray[np.int64]

def distinct_keys(text: bytes, bounds: _Longs) -> _Keys: ...
def whole_keys(text: bytes, bounds: _Longs) -> tuple[_Keys, _Longs]: ...

class Vocabulary:
    def __init__(self, keys: _Keys) -> None: ...
    def find(self, text: bytes, bounds: _Longs) -> tuple[_Longs, NDArray[np.int32], _Longs]: ...
    def score(
        self, text: bytes, bounds: _Longs, table: NDArray[np.int16]
    ) -> NDArray[np.float32]: ...
