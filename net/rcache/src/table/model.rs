//! The table, checked against a plain list.
