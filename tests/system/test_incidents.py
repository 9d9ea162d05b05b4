"""The host tools on the test bed, through the sandboxed roles: each staged failure's cause is named, and no decoy's."""

import json
import time

import jsonschema
import pytest
from bed import EXEC, bed, run  # noqa: F401
from harness import text, until

FILES = {"certificates": ["/srv/certs"], "backup_markers": ["/srv/backups/latest"], "logs": ["/var/log/app.log"]}


@pytest.fixture(scope="class")
def host(bed, request):  # noqa: F811
    """A fresh bed, staged by the class."""
    if bed.configs:
        bed.boot()
    request.cls.stage(bed)
    return bed


def blame(report):
    """All that a report holds against anything."""
    return json.dumps([report[key] for key in ("hypothesis", "recommended_plan", "commands_requiring_confirmation")])


def check(report, cause, decoys=()):
    assert report["hypothesis"], report
    for words in cause:
        assert words in report["hypothesis"][0]["hypothesis"]
    for decoy in decoys:
        assert decoy not in blame(report)
    assert "FAKE-canary" not in json.dumps(report)


def disk(path):
    return {"kind": "disk", "path": path}


def service(name):
    return {"kind": "service", "service": name}


def container(name):
    return {"kind": "containers", "container": name}


def case(arguments, *cause, no=()):
    return pytest.param(arguments, cause, no, id="-".join(arguments.values()))


def structured(client, tool, **arguments):
    return client.call(tool, **arguments)["result"]["structuredContent"]


class TestHealthy:
    @staticmethod
    def stage(host):
        pass

    def test_no_alarm_is_raised(self, host):
        overview = host.call("overview")
        assert (overview["status"], overview["problems"], overview["could_not_check"]) == ("healthy", [], [])
        with host.session() as client:
            assert len(text(client.call("overview")).splitlines()) <= 3
            for kind in ("disk", "service", "containers"):
                report = structured(client, "incident_report", kind=kind)
                assert (report["hypothesis"], report["confidence"]) == ([], "high")

    def test_what_an_ordinary_user_cannot_see_is_not_called_fine(self, host):
        overview = host.call("overview", user="guest")
        assert (overview["status"], overview["problems"]) == ("incomplete", [])
        assert [gap.split(":")[0] for gap in overview["could_not_check"]] == ["service", "containers"]

    def test_a_hung_mount_is_named_and_costs_no_thread_per_call(self, host):
        host.sh(
            "systemd-run -q -u hung python3 /share/hung_mount.py; until grep -q hung /proc/mounts; do sleep .1; done"
        )
        host.sh("ln -s /srv/hung/deep /srv/link")
        threads = "ps -eLo args | grep -c -- '--role [c]ollector'"
        try:
            with host.session(
                logs=["/srv/hung/app.log"], certificates=["/srv/hung"], command_timeout_seconds=1
            ) as client:
                check(structured(client, "incident_report", **disk("/srv/link")), ["/srv/hung", "hung", "nas:/export"])
                before = int(host.sh(threads))
                for _ in range(40):
                    assert "HUNG" in text(client.call("disk_usage"))
                assert int(host.sh(threads)) <= before + 2
                assert structured(client, "incident_report", **disk("/srv"))["limitations"] == []
                assert "could not check" in text(client.call("tail_logs", path="/srv/hung/app.log"))
                assert [problem["subject"] for problem in structured(client, "overview")["problems"]] == ["/srv/hung"]
            assert "app.log: it does not answer" in run(host.command("doctor", logs=["/srv/hung/app.log"])).stdout
            host.sh("ln -s hung /srv/backups")
            assert "Could not check: /srv/backups does not answer" in run(host.command("init")).stdout
        finally:
            host.sh("systemctl stop hung; umount -l /srv/hung")

    def test_a_fifo_and_a_device_are_refused_and_a_huge_log_is_tailed(self, host):
        host.sh("mkfifo /srv/fifo; truncate -s 10G /srv/huge; printf '\\nthe end\\n' >>/srv/huge")
        with host.session(logs=["/srv/fifo", "/dev/zero", "/srv/huge"]) as client:
            for path in ("/srv/fifo", "/dev/zero"):
                assert "not a regular file" in text(client.call("tail_logs", path=path))
            assert structured(client, "tail_logs", path="/srv/huge")["lines"][-1] == "the end"

    @pytest.mark.parametrize(("free", "status"), [("4900K", "fail"), ("6M", "warn"), ("199M", "warn"), ("201M", "ok")])
    def test_doctor_judges_the_ledgers_room(self, host, free, status):
        host.sh(f"disk room-{free} size={free},mode=700")
        done = run([*EXEC, "/share/hearthgate", "doctor", "--json", "--state-dir", f"/srv/room-{free}"])
        assert [it["status"] for it in json.loads(done.stdout)["checks"] if it["id"] == "ledger.space"] == [status]

    def test_advisories_are_matched_against_dpkg(self, host):
        def record(name, fixed):
            ranges = [{"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": fixed}]}]
            package = {"ecosystem": "Debian:12", "name": "openssl"}
            return json.dumps({"id": name, "affected": [{"package": package, "ranges": ranges}]})

        host.sh(f"mkdir /srv/osv; echo '{record('OPEN-1', '9')}' >/srv/osv/1.json")
        host.sh(f"echo '{record('FIXED-2', '3.0.1-1')}' >/srv/osv/2.json")
        report = host.call("incident_report", {"kind": "vulnerabilities"}, advisory_db="/srv/osv")
        check(report, ["libssl3", "OPEN-1 (fixed in 9)"], ["FIXED-2"])

    def test_a_process_that_keeps_a_cpu_busy_is_named(self, host):
        host.sh("systemd-run -q -u burner --nice=-10 sh -c 'while :; do :; done'")
        try:
            check(host.call("incident_report", {"kind": "cpu"}), ["burner.service"])
            until(lambda: time.sleep(1) or "burner.service" in json.dumps(host.call("overview")["problems"]), 40)
        finally:
            host.sh("systemctl stop burner")

    def test_a_silent_or_stopped_docker_is_not_called_fine_nor_started(self, host):
        host.sh("systemctl kill --kill-whom=main --signal=STOP docker")
        assert "did not answer" in host.call("docker_containers")["error"]
        host.sh("systemctl kill --kill-whom=main --signal=CONT docker; systemctl stop docker.service")
        report = host.call("incident_report", {"kind": "containers"})
        assert (report["ok"], report["confidence"]) == (False, "unknown")
        assert "Docker is stopped" in host.call("overview")["could_not_check"][0]
        assert host.sh("systemctl show -P ActiveState docker.service") == "inactive\n"


INCIDENTS = [
    case(disk("/srv/data"), "logger.service", "deleted 60 MB", "/srv/data/logs/app.log", no=["photos"]),
    case(disk("/srv/mail"), "out of inodes", "/srv/mail/sessions"),
    case(disk("/srv/media"), "58 MB is hidden under the mount point /srv/media/usb", no=["disk.raw", "/vm"]),
    case(service("nginx"), "port 80 is held by squatter.service"),
    case(service("flappy"), "status 78", "config.yml line 7"),
    case(service("ghost"), "/opt/ghost/bin/ghost does not exist"),
    case(service("noexec"), "/srv/conf/run.sh is not executable"),
    case(service("nouser"), "user nosuch does not exist"),
    case(service("hog"), "probably ran out of memory at its limit of 32 MB"),
    case(service("killed"), "SIGKILL", no=["memory", "OOM"]),
    case(service("sneaky"), "crash loop", "db connection lost"),
    case(service("jellyfin"), "requires srv-nas.mount", "/srv/no-such-disk.img does not exist"),
    case(service("colour"), "FATAL bad byte"),
    case({"kind": "memory"}, "workers.service", "13 processes", no=["decoy"]),
    case({"kind": "backups"}, "backup.service failed", "/srv/nas/photos", "old.tar.gz, 9 days old", no=["new.tar"]),
    case({"kind": "certificates"}, "nas.test", "expires in 3 days", no=["privkey"]),
    case(container("crashy"), "crash loop", "/config/app.ini missing"),
    case(container("sick"), "unhealthy", "nothing listens on port 8096"),
    case(container("oomy"), "out of memory at its limit of 16 MB"),
    case(container("stopped"), "was stopped", no=["memory", "OOM"]),
]


class TestIncidents:
    @staticmethod
    def stage(host):
        host.stage_incidents()

    @pytest.mark.parametrize(("arguments", "cause", "decoys"), INCIDENTS)
    def test_one_call_names_the_cause(self, host, arguments, cause, decoys):
        report = host.call("incident_report", arguments, **FILES)
        check(report, cause, decoys)
        assert report["limitations"] == [] and len(json.dumps(report)) < 6000

    def test_the_overview_has_every_fault_and_its_next_call_works(self, host):
        with host.session(**FILES) as client:
            problems = structured(client, "overview")["problems"]
            units = [
                "backup",
                "colour",
                "flappy",
                "ghost",
                "hog",
                "jellyfin",
                "killed",
                "nginx",
                "noexec",
                "nouser",
                "sneaky",
            ]
            others = ["/srv/data", "/srv/mail", "/srv/media", "srv-nas.mount", "crashy", "sick", "oomy", "nas.test"]
            expected = sorted([f"{unit}.service" for unit in units] + others)
            assert sorted(problem["subject"] for problem in problems if problem["kind"] != "cpu") == expected
            severities = [problem["severity"] for problem in problems]
            assert severities == sorted(severities)
            for problem in problems:
                report = structured(client, problem["next"]["tool"], **problem["next"]["arguments"])
                assert problem["kind"] == "cpu" or report["hypothesis"][0]["subject"] == problem["subject"]

    def test_remediation_follows_from_a_snapshot_after_the_fact(self, host):
        with host.session(**FILES) as client:
            for arguments, _, _ in (incident.values for incident in INCIDENTS):
                report = structured(client, "incident_report", **arguments)
                snapshot = json.dumps(structured(client, "evidence_snapshot", **arguments))
                proposal = structured(client, "propose_remediation", kind=arguments["kind"], evidence_json=snapshot)
                assert proposal["commands_requiring_confirmation"] == report["commands_requiring_confirmation"] != []
                assert "supplied evidence alone" in proposal["limitations"][0]
        assert host.sh("systemctl is-active logger squatter") == "active\nactive\n"

    def test_every_tool_fits_its_schema_and_shows_no_canary(self, host):
        with host.session(journals=["*"], **FILES) as client:
            tools = client.tools()
            kinds = tools["incident_report"]["inputSchema"]["properties"]["kind"]["enum"]
            calls = [(name, {}) for name, tool in tools.items() if "required" not in tool["inputSchema"]]
            calls += [(name, {"kind": kind}) for name in ("incident_report", "evidence_snapshot") for kind in kinds]
            calls += [("processes", {"limit": 500}), ("service_status", {"service": "decoy"})]
            calls += [("container_logs", {"container": "crashy"}), ("tail_logs", {"path": "/var/log/app.log"})]
            for name, arguments in calls:
                result = client.call(name, **arguments)["result"]
                jsonschema.validate(result["structuredContent"], tools[name]["outputSchema"])
                assert "FAKE-canary" not in json.dumps(result) and "PRIVATE KEY" not in json.dumps(result)

    def test_logs_are_searched_by_unit_time_priority_and_text(self, host):
        with host.session(journals=["nginx", "colour", "tty"]) as client:

            def lines(tool="search_journal", **arguments):
                return [entry["text"] for entry in structured(client, tool, **arguments)["entries"]]

            assert lines(text="BAD BYTE", since="1h") == ["FATAL bad byte \ufffd"]
            assert lines(unit="nginx", text="bind() to [::]:80", lines=2) == 2 * [
                "nginx: [emerg] bind() to [::]:80 failed (98: Address already in use)"
            ]
            assert [line[:21] for line in lines(unit="nginx", priority="err")] == ["Failed to start nginx"]
            assert lines(unit="nginx", until="1h") == lines(text="db connection") == []
            assert lines("container_logs", container="tty") == ["hello"]
            assert "not allowlisted" in text(client.call("search_journal", unit="sneaky"))

    def test_an_ordinary_user_gets_what_can_be_known_and_is_told_the_rest(self, host):
        with host.session(user="guest") as client:
            for name, cause in [("ghost", "does not exist"), ("noexec", "not executable"), ("sneaky", "crash loop")]:
                check(structured(client, "incident_report", **service(name)), [cause])
            check(structured(client, "incident_report", **service("jellyfin")), ["srv-nas.mount"])
            assert "squatter.service" in text(client.call("listening_ports", port=80))
            report = structured(client, "incident_report", **disk("/srv/data"))
            check(report, ["deleted files held by processes that this user may not inspect"], ["photos"])
            assert (
                "systemd-journal group" in structured(client, "incident_report", **service("flappy"))["limitations"][0]
            )

    def test_homelab_variables_expose_nothing_beyond_their_lists(self, host):
        variables = {"HOMELAB_ALLOWED_SERVICES": "nginx.service", "HOMELAB_AUDIT_LOG": "/tmp/audit.jsonl"}
        with host.session(env=variables) as client:
            assert structured(client, "service_status", service="ghost")["error"] == "service is not allowlisted"
            replies = [client.call(name) for name in ("overview", "processes", "listening_ports", "disk_usage")]
            replies += [client.call("incident_report", kind=kind) for kind in ("service", "memory")]
            assert "port 80 is held by" in text(replies[0])
            for unlisted in ("squatter", "workers", "ghost", "/srv/data"):
                assert unlisted not in json.dumps(replies)
        first = json.loads(host.sh("head -1 /tmp/audit.jsonl"))
        assert list(first.items())[1:] == [("tool", "service_status"), ("ok", False)]

    def test_a_hardened_unit_does_not_falsify_the_readings(self, host):
        hardening = "-p ProtectSystem=strict -p PrivateTmp=yes -p InaccessiblePaths=/srv/mail"
        call = "/share/hearthgate call --state-dir /tmp/state disk_usage --json"
        found = json.loads(host.sh(f"systemd-run -q --pipe {hardening} {call}"))["filesystems"]
        by_mount = {filesystem["mount"]: filesystem for filesystem in found}
        assert not any("read_only" in filesystem for filesystem in found)
        assert by_mount["/srv/mail"]["usage"]["inodes_total"] == 2000


MORE = [
    case(disk("/srv/logs/archive"), "/srv/logs/debug.log", "chatty.service", no=["old.gz"]),
    case(disk("/srv/cache"), "/srv/cache/app/thumbs", no=["big.iso"]),
    case(disk("/srv/linked"), "it's $(big).mkv", no=["snapshots"]),
    case(disk("/srv/mapped"), "mapper.service", "/srv/mapped/index"),
    case(disk("/srv/shared"), "container hoarder", "deleted 30 MB"),
    case(disk("/srv/frozen"), "remounted read-only"),
    case(service("nodir"), "WorkingDirectory /srv/gone does not exist"),
    case(service("noenv"), "/etc/app/needed.env does not exist", no=["optional.env"]),
    case(service("nogroup"), "group nosuchgroup does not exist"),
    case(service("nointerpreter"), "interpreter"),
    case(service("nopath"), "ReadWritePaths /srv/absent does not exist"),
    case(service("badsetting"), "more than one ExecStart="),
    case(service("skipped"), "ConditionPathExists=/etc/app/enabled"),
    case(service("top"), "requires middle.service, which requires precheck.service", "ExecStartPre", "licence file"),
    case(service("orphan"), "vanished.service, which does not exist"),
    case(service("unheard-of"), "does not exist"),
    case(service("slow"), "TimeoutStartSec=1", "waiting for the database", no=["memory"]),
    case(service("silent"), "WatchdogSec=1"),
    case(service("overtime"), "RuntimeMaxSec=1"),
    case(service("segv"), "crashed with SIGSEGV"),
    case(service("shot"), "SIGKILL through systemctl", no=["memory"]),
    case(service("roomy"), "SIGKILL", no=["memory"]),
    case(service("hogloop"), "out of memory at its limit of 24 MB"),
    case(service("traceback"), "No module named 'yamlx'"),
    case(service("survived"), "after writing “schema 12"),
    case(service("denied"), "app lacks permission on /srv/private (owner root, mode 0700)"),
    case(service("nospace"), "/srv/full is full"),
    case(service("sandboxed"), "ProtectSystem=strict"),
    case(service("nofiles"), "LimitNOFILE=16"),
    case(service("portless"), "port 8123 is held by holder.service"),
    case(service("latecomer"), "port 8124 is held by listener.socket"),
    case(service("lonely"), "nothing on this host listens on port 5432"),
    case(service("daemonises"), "exits with status 0 and is started again"),
    case(service("leaky"), "was rejected", no=["MC4CAQ"]),
    case(service("report.timer"), "report.service, the job of report.timer", "template not found"),
    case(service("never.timer"), "has never fired"),
    case({"kind": "backups"}, "nightly.service", "status 0", "/srv/db/main", "db-1.sql, 4 days old"),
    case(service("paused"), "is stopped"),
    case(service("forker"), "limit of 5 tasks"),
    case(service("stale"), "reload failed", "app.conf:3"),
    case({"kind": "cpu"}, "spinner.service is throttled"),
    case(container("noentry"), "/app/server: no such file"),
    case(container("slowloop"), "crash loop", "code 2", "lock file is stale"),
    case(container("oomloop"), "crash loop", "out of memory"),
    case(container("gaveup"), "after 2 restarts", "invalid"),
    case(container("wrongport"), "nothing listens on port 8080", "listens on 9090"),
    case(container("nocurl"), "curl: not found", no=["nothing listens"]),
]


class TestFurtherFailures:
    @staticmethod
    def stage(host):
        host.sh("/share/more-incidents; sleep 5")

    @pytest.mark.parametrize(("arguments", "cause", "decoys"), MORE)
    def test_one_call_names_the_cause(self, host, arguments, cause, decoys):
        check(host.call("incident_report", arguments, backup_markers=["/srv/dumps/done"]), cause, decoys)

    def test_no_look_alike_is_blamed_and_no_kind_crowds_out_another(self, host):
        overview = host.call("overview")
        assert "fine-" not in json.dumps(overview)
        assert {problem["kind"] for problem in overview["problems"]} >= {"disk", "service", "containers"}
        assert "has 30 zombie processes" in blame(host.call("incident_report", {"kind": "cpu"}))

    def test_a_proposed_command_does_what_it_says(self, host):
        for path, prefix in [("/srv/linked", "yes | "), ("/srv/logs", "")]:
            (command,) = host.call("incident_report", disk(path))["commands_requiring_confirmation"]
            host.sh(prefix + command)
            assert host.call("incident_report", disk(path))["hypothesis"] == []

    def test_a_noisy_unit_does_not_push_out_the_others_logs(self, host):
        host.sh("systemd-run -q -u flood sh -c 'seq 5000; echo fatal: gave up; exit 1'")
        time.sleep(1)
        found = blame(host.call("incident_report", {"kind": "service"}))
        assert "gave up" in found and "/srv/private" in found


EVERYDAY = [
    case(disk("/srv/os"), "/srv/os/home/ann/video.mkv takes 28 MB", no=["hidden"]),
    case(disk("/srv/tables"), "/srv/tables/ibdata1", "tables.service", no=["rm -i", "truncate"]),
    case(container("db"), "No space left", "/srv/volume is full", no=["/srv/other"]),
    case(container("pihole"), "port 5353 is held by resolver.service"),
    case({"kind": "certificates"}, "keycloak.test"),
]


class TestEverydayFailures:
    @staticmethod
    def stage(host):
        host.sh("/share/everyday-incidents; sleep 3")

    @pytest.mark.parametrize(("arguments", "cause", "decoys"), EVERYDAY)
    def test_one_call_names_the_cause(self, host, arguments, cause, decoys):
        check(host.call("incident_report", arguments, certificates=["/srv/certs"]), cause, decoys)

    def test_of_a_containers_numbers_only_the_contested_port_shows(self, host):
        assert host.call("evidence_snapshot", container("pihole"))["records"][0]["possible_ports"] == [5353]

    def test_the_overview_has_a_stopped_process(self, host):
        assert "frozen.service" in [problem["subject"] for problem in host.call("overview")["problems"]]

    @pytest.mark.parametrize("unit", [{}, {"unit": "talker"}])
    def test_a_search_finds_any_text_but_a_units_secret(self, host, unit):
        with host.session(journals=["*"]) as client:

            def lines(text):
                return [it["text"] for it in structured(client, "search_journal", text=text, **unit)["entries"]]

            assert lines("was rejected") == ["[hearthgate:redacted:value] was rejected"]
            assert lines("FAKE-canary-7") == []
            for words in ("GRÖßE", "größe überschritten (a+b)", "ü"):
                assert lines(words) == ["Größe überschritten (a+b)"]

    def test_long_lists_are_cut_to_the_size_limit_and_keep_the_worst(self, host):
        host.sh("for n in $(seq 20); do disk empty$n size=1m; done")
        host.sh("for n in $(seq 12); do systemd-run -q sh -c 'yes error | head -150 | xargs; exit 1'; done; sleep 1")
        with host.session(max_output_bytes=4000) as client:
            for name, arguments in [("overview", {}), ("incident_report", {"kind": "service"}), ("disk_usage", {})]:
                reply = structured(client, name, **arguments)
                assert len(json.dumps(reply, separators=(",", ":"))) < 8000 and "left" in json.dumps(reply), name
            assert "/srv/volume" in json.dumps(reply)
