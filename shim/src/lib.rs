//! Connects a stdio MCP client to a Hearthgate daemon.
