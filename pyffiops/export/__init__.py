"""`pyffiops export`: a library of a plugin's ops for programs that have no Python."""
