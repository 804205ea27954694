"""The signature language: text to `Signature`, and the shapes that a signature implies."""

from pyffiops.signature.model import ArrayType, Expr, Parameter, Signature, SignatureError
from pyffiops.signature.parser import parse

__all__ = ["ArrayType", "Expr", "Parameter", "Signature", "SignatureError", "parse"]
