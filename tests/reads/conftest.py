from tests.support.calls import calls, folder
from tests.support.workers import eager_workers

__all__ = ["calls", "eager_workers", "folder"]
