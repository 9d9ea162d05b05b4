# MCP on stdio:   docker compose run --rm -T hearthgate
# One call:       docker compose run --rm hearthgate call disk_usage
#
# A container sees only what is mounted into it. To diagnose the whole host, install the package.
services:
  hearthgate:
    build: .
    image: hearthgate
    stdin_open: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Remove this for HTTP upstreams, [http] or OpenZiti.
    network_mode: none
    pids_limit: 256
    mem_limit: 512m
    tmpfs: ["/tmp:size=16m,mode=1777"]
    # Docker's socket is left out on purpose: whoever reaches it is root on the host.
    volumes:
      - state:/var/lib/hearthgate
      - ./config/hearthgate.toml:/etc/hearthgate/config.toml:ro
      # For the files that `logs` under [host] names. Uid 10001 must be able to read them: see `group_add`.
      - /var/log:/var/log:ro

volumes:
  state:
