from ..boards.conftest import bases

__all__ = ["bases"]
