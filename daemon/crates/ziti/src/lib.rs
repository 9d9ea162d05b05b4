//! OpenZiti management: the operation table, the client and the audit.
