//! Internal to Lockstep: the HTTP server.
