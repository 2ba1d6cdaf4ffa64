"""`solve`, `path`, `certify` and `to_qp`: problems in, solutions and certificates out."""
