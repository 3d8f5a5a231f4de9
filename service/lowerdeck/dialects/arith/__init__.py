"""The arith dialect: integer and float arithmetic on scalars, and element by element on vectors and tensors."""

from lowerdeck.dialects.arith.base import *  # noqa: F403
from lowerdeck.dialects.arith.casts import *  # noqa: F403
from lowerdeck.dialects.arith.floats import *  # noqa: F403
from lowerdeck.dialects.arith.integers import *  # noqa: F403
from lowerdeck.dialects.arith.values import *  # noqa: F403
