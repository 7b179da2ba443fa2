//! Static tables that are read again.
