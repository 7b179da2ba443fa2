//! Session windows.
