from pyffiops.bundled import Quant
from pyffiops.loading.library import Library

quant: Quant

def __getattr__(name: str) -> Library: ...
