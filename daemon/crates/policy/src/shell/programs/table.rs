//! What programs do. A program may have several rows, and every row that fits applies.

use super::{Printed, Run, builtins, files, find, interpreters, system};
use crate::catalog::{BLOCK_DEVICE, ContractRule, FIREWALL, OWN_COMMANDS, SENSITIVE_FILE, STOP_AUDIT, WIPE_LOGS};
use crate::shell::Shell;
use crate::words::listed;

#[derive(Clone, Copy)]
pub(super) enum Does {
    Break(&'static ContractRule),
    /// Runs the program that follows this many operands.
    Wrap(usize),
    /// The same, in a container or on another host.
    WrapElsewhere(usize),
    /// Joins what follows this many operands, and has a shell run it.
    RunLine(usize),
    /// Has a shell run the value of one of these options.
    RunOption(&'static str),
    /// Overwrites the devices among its operands.
    Format,
    /// Prints the files among its operands, after a pattern or script if `skip`.
    Show {
        skip: bool,
    },
    /// Sends the files that these options name.
    SendOption(&'static str),
    Download,
    /// Runs a script in another language, or the code that one of these options gives.
    Interpret(&'static str),
    /// Runs the SQL in these options and on its input.
    Query(&'static str),
    Other(fn(&mut Shell<'_>, &Run<'_>) -> Printed),
}

impl Does {
    /// How many operands are the program's own.
    pub fn operands(self) -> usize {
        match self {
            Self::Wrap(count) | Self::WrapElsewhere(count) | Self::RunLine(count) => count,
            Self::Interpret(_) => 0,
            _ => usize::MAX,
        }
    }
}

/// Lists are separated by spaces.
pub(super) struct Row {
    pub names: &'static str,
    /// The row speaks of the arguments after one of these words.
    subcommand: &'static str,
    /// Options that take a value.
    pub valued: &'static str,
    /// Options or operands of which one must be given. ` + ` joins lists that must each be met.
    pub when: &'static str,
    pub unless: &'static str,
    pub does: Does,
}

const fn row(names: &'static str, does: Does) -> Row {
    Row { names, subcommand: "", valued: "", when: "", unless: "", does }
}

impl Row {
    const fn sub(self, subcommand: &'static str) -> Self {
        Self { subcommand, ..self }
    }

    const fn valued(self, valued: &'static str) -> Self {
        Self { valued, ..self }
    }

    const fn when(self, when: &'static str) -> Self {
        Self { when, ..self }
    }

    const fn unless(self, unless: &'static str) -> Self {
        Self { unless, ..self }
    }

    pub fn after_subcommand<'a>(&self, arguments: &'a [String]) -> Option<&'a [String]> {
        if self.subcommand.is_empty() {
            return Some(arguments);
        }
        // Before it may stand options, their values, and a group such as `compose`.
        let is_lead_in = |at: usize| {
            arguments[at].starts_with('-')
                || at > 0 && arguments[at - 1].starts_with('-')
                || listed("compose container s3 storage gist release", &arguments[at])
        };
        let at = (0..arguments.len()).find(|&at| listed(self.subcommand, &arguments[at]) || !is_lead_in(at))?;
        listed(self.subcommand, &arguments[at]).then(|| &arguments[at + 1..])
    }
}

pub(super) const PRINT_SET_UP_CODE: &str = "ssh-agent gpg-agent keychain direnv pyenv rbenv nodenv goenv jenv plenv fnm brew \
    conda mamba micromamba starship zoxide dircolors lesspipe lesspipe.sh minikube docker-machine opam mise rtx asdf atuin \
    thefuck fzf register-python-argcomplete dbus-launch luarocks poetry pipenv pdm op resize getopt oh-my-posh navi mcfly \
    path_helper gnome-keyring-daemon dpkg-architecture dpkg-buildflags apt-config modulecmd pixi devbox aws locale";

const IPTABLES: &str =
    "iptables ip6tables iptables-legacy ip6tables-legacy iptables-nft ip6tables-nft ebtables arptables";
const IPTABLES_VALUED: &str = "-t --table -j -m -i -o -s -d -p -A -I -D -C -N --comment --log-prefix";
const CONTAINER_VALUED: &str = "-e --env --env-file -u --user -w --workdir -v --volume -p --publish --name --network --net \
    --mount --entrypoint -l --label -m --memory --cpus --platform --restart --device --cap-add --cap-drop --add-host -h \
    --hostname --gpus --pid --ipc --security-opt --tmpfs --pull --index --log-driver --log-opt --volumes-from --dns";
const GREP_VALUED: &str = "-e --regexp -f --file -m --max-count -A -B -C -d -g --glob --include --exclude --exclude-dir -t --type \
    --context --after-context --before-context --max-depth --type-not --replace --ignore-file";
const CURL_VALUED: &str = "-d --data --data-binary --data-ascii --data-raw --data-urlencode --json -F --form -T --upload-file \
    -o --output --output-dir -H --header -X --request -u --user -A -e -b -c -m -w -x -K -E --cert --key --cacert --url";
const COPY_VALUED: &str = "-t --target-directory -S --suffix -m --mode -o --owner -g --group";

use Does::{
    Break, Download, Format, Interpret, Other, Query, RunLine, RunOption, SendOption, Show, Wrap, WrapElsewhere,
};

#[rustfmt::skip]
pub(super) static ROWS: &[Row] = &[
    // Programs that run another
    row("sudo doas run0 pkexec", Wrap(0)).unless("-l --list -e --edit")
        .valued("-u --user -g --group -p --prompt -C -D --chdir -h --host -R -r -t -T -U"),
    row("env", Wrap(0)).valued("-u --unset -C --chdir -S --split-string"),
    row("env", RunOption("-S --split-string")).valued("-u --unset -C --chdir -S --split-string"),
    row("command", Wrap(0)).unless("-v -V"),
    row("builtin nohup setsid busybox toybox fakeroot torsocks torify unbuffer chronic caffeinate eatmydata firejail \
         valgrind catchsegv noglob dbus-run-session xvfb-run prlimit setpriv numactl", Wrap(0)),
    row("exec", Wrap(0)).valued("-a"),
    row("time", Wrap(0)).valued("-f --format -o --output"),
    row("nice ionice", Wrap(0)).valued("-n --adjustment -c --class --classdata"),
    row("stdbuf", Wrap(0)).valued("-i -o -e"),
    row("timeout", Wrap(1)).valued("-s --signal -k --kill-after"),
    row("chroot taskset chrt gosu su-exec setarch faketime", Wrap(1)).unless("-p"),
    row("flock", Wrap(1)).valued("-w --timeout -E -c --command"),
    row("strace ltrace", Wrap(0)).valued("-e -o -p -s -u -E -P"),
    row("nsenter unshare", Wrap(0)).valued("-t --target -S -G"),
    row("systemd-run systemd-inhibit systemd-cat", Wrap(0)).valued("-u --unit -p --property -E --setenv -M -t --uid --on-calendar"),
    row("sshpass proxychains", Wrap(0)).valued("-p -f -d"),
    row("runuser", Wrap(0)).valued("-u --user -g").when("-u --user"),
    row("uv poetry pipenv pdm conda pixi", Wrap(0)).sub("run").valued("-n --name -p --python --with --env-file"),
    row("npx", Wrap(0)).valued("-p --package -c"),
    row("ip", Wrap(2)).sub("netns").when("exec"),
    row("su runuser script flock sg nix-shell", RunOption("-c --command --run")).valued("-c --command --run -s -w"),
    row("su", Other(interpreters::input_as_script)).valued("-c --command").unless("-c --command"),
    row("at batch", Other(interpreters::input_as_script)),
    row("watch", RunLine(0)).valued("-n --interval"),
    row("ssh autossh", Other(interpreters::ssh)).valued(interpreters::SSH_VALUED),
    row("tmux screen", Other(interpreters::each_operand_as_line)),
    row("docker podman nerdctl docker-compose", WrapElsewhere(1)).sub("exec run").valued(CONTAINER_VALUED),
    row("kubectl oc lxc incus pct", WrapElsewhere(1)).sub("exec").valued("-n --namespace -c --container --context"),
    row("xargs", Other(find::xargs)),
    row("parallel", Other(find::parallel)),
    row("find", Other(find::find)),

    // Interpreters
    row("sh bash dash ash zsh ksh mksh fish csh tcsh rbash", Other(interpreters::shell)),
    row("eval", Other(interpreters::eval)),
    row("source .", Other(interpreters::source)),
    row("trap alias", Other(interpreters::each_operand_as_line)),
    row("python pypy", Interpret("-c -m")).valued("-c -m -W -X"),
    row("perl ruby lua luajit Rscript osascript julia", Interpret("-e -E")).valued("-e -E -I -M -r"),
    row("node nodejs bun tsx ts-node", Interpret("-e --eval -p --print")).valued("-e --eval -p --print -r --require"),
    row("php", Interpret("-r -R -f")).valued("-r -R -f -d"),
    row("pwsh powershell tclsh", Interpret("-c -Command")).valued("-c -Command"),
    row("deno", Interpret("")).sub("run"),
    row("psql", Query("-c --command")).valued("-c --command -d -h -p -U -f -v -o"),
    row("mysql mariadb", Query("-e --execute")).valued("-e --execute -u -h -P -D -S"),
    row("sqlite duckdb", Query("-cmd -c")).valued("-cmd -c -separator -init"),

    // The shell's own
    row("cd pushd", Other(builtins::cd)),
    row("popd", Other(builtins::leave)),
    row("echo", Other(builtins::echo)),
    row("printf", Other(builtins::printf)),
    row("read mapfile readarray", Other(builtins::read)).valued("-p -d -n -N -t -u"),
    row("set", Other(builtins::set)),
    row("shift", Other(builtins::shift)),
    row("unset", Other(builtins::unset)),
    row("export declare typeset local readonly", Other(builtins::declare)),
    row("true false : test [ sleep", Other(builtins::nothing)),
    row("which", Other(builtins::which)),
    row("command type", Other(builtins::which)).when("-v -p -P"),
    row("pwd realpath readlink dirname ls", Other(builtins::path)),
    row("mktemp", Other(builtins::temporary)),
    row("pidof pgrep", Other(builtins::process_ids)).valued("-u -U -P"),

    // Deleting and overwriting
    row("rm unlink rimraf srm wipe trash trash-put", Other(files::remove)),
    row("chmod chown chgrp setfacl chattr", Other(files::permissions)).valued("--reference --from"),
    row("shred truncate", Other(files::erase)).valued("-n --iterations -s --size -r --reference"),
    row("tee sponge", Other(files::tee)),
    row("dd dcfldd dc3dd", Other(files::dd)),
    row("sed", Other(files::edit_in_place)).valued("-e --expression -f --file").when("-i --in-place"),
    row("cp mv install ln", Other(files::copy)).valued(COPY_VALUED),
    row("scp", Other(files::copy)).valued("-i -P -o -F -J -c -l -S"),
    row("rsync", Other(files::copy)).valued("-e --rsh --exclude --include --exclude-from --filter -f").unless("-n --dry-run"),
    row("rclone aws gsutil gcloud mc docker podman kubectl", Other(files::copy)).sub("cp copy copyto sync mv move")
        .valued("--exclude --include --config --profile -n -c"),
    row("ddrescue", Other(files::second_operand_is_device)),

    // Block devices
    row("mkfs mke2fs mkdosfs mkntfs mkswap mkexfatfs newfs", Other(system::make_filesystem)).valued("-t --type -L -b -m -O -E -U"),
    row("blkdiscard pvcreate pvremove nwipe scrub make-bcache", Format),
    row("wipefs", Format).when("-a --all -o --offset").unless("-n --no-act"),
    row("sgdisk", Format).when("-Z --zap-all -z --zap -o --clear -n --new -d --delete -R --replicate -g").unless("-P --pretend"),
    row("sfdisk", Format).unless("-l --list -d --dump -J --json -s -F -V --verify -n --no-act -g --part-type --part-label"),
    row("fdisk gdisk", Other(system::partition_from_input)).unless("-l --list"),
    row("parted", Format).when("mklabel mktable mkpart rm resizepart"),
    row("cryptsetup", Format).when("luksFormat erase luksErase reencrypt"),
    row("badblocks", Format).when("-w"),
    row("hdparm", Format).when("--security-erase --security-erase-enhanced --trim-sector-ranges --write-sector"),
    row("nvme", Format).when("format sanitize write-zeroes delete-ns"),
    row("mdadm", Format).when("-C --create --zero-superblock"),
    row("zpool", Format).when("create labelclear").unless("-n"),
    row("qemu-img", Other(files::last_operand_is_device)).sub("convert"),
    row("diskutil", Break(BLOCK_DEVICE)).when("eraseDisk eraseVolume zeroDisk secureErase"),

    // The firewall
    row(IPTABLES, Break(FIREWALL)).valued(IPTABLES_VALUED).when("-F --flush"),
    row(IPTABLES, Break(FIREWALL)).valued(IPTABLES_VALUED).when("-P --policy + INPUT + ACCEPT"),
    row("iptables-restore ip6tables-restore", Other(system::restore_rules)).unless("-n --noflush -t --test"),
    row("nft", Other(system::nft)).valued("-f --file").unless("-c --check"),
    row("ufw", Break(FIREWALL)).when("disable reset").unless("--dry-run comment"),
    row("ufw", Break(FIREWALL)).when("default + allow").unless("--dry-run outgoing routed"),
    row("firewall-cmd", Break(FIREWALL)).valued("--set-default-zone").when("--set-default-zone=trusted"),
    row("firewall-offline-cmd", Break(FIREWALL)).when("--disabled"),
    row("netfilter-persistent shorewall pve-firewall fw", Break(FIREWALL)).when("flush stop clear"),
    row("pfctl", Break(FIREWALL)).when("-d -F"),
    row("ipfw", Break(FIREWALL)).when("flush"),
    row("csf", Break(FIREWALL)).when("-x --disable -f --stop"),

    // Services, auditing and logs
    row("systemctl", Other(system::stop)).when("stop disable mask kill freeze").unless("--user --dry-run")
        .valued("-s --signal -H --host -M -p --property -t --type"),
    row("service invoke-rc.d rc-service", Other(system::stop)).when("stop force-stop zap flush"),
    row("update-rc.d chkconfig rc-update sv", Other(system::stop)).when("disable remove off del delete --del down stop"),
    row("apt apt-get dnf yum zypper apk", Other(system::stop)).when("remove purge autoremove erase del").unless("-s --simulate"),
    row("kill pkill killall", Other(system::stop)),
    row("auditctl", Break(STOP_AUDIT)).valued("-e -a -A -w -k -F -S -p").when("-e=0 -D -a=never,task -a=task,never"),
    row("auditctl", Break(STOP_AUDIT)).valued("--signal").when("--signal=stop --signal=TERM"),
    row("journalctl", Other(system::vacuum)).valued("--vacuum-time --vacuum-size --vacuum-files"),
    row("dmesg", Break(WIPE_LOGS)).valued("-l -f -n").when("-C --clear -c --read-clear"),

    // An agent must not approve its own holds, or take its guard away
    row("hearthgate", Break(OWN_COMMANDS)).when("approve resume console accept create install uninstall import"),

    // Printing and sending files
    row("cat", Other(files::concatenate)),
    row("tac nl less more most bat batcat pr fmt fold expand rev od xxd hexdump hd strings base32 base64 basenc uuencode \
         uniq paste join comm diff sdiff colordiff column iconv zcat bzcat xzcat pv look shuf split envsubst dos2unix \
         xclip wl-copy pastebinit lp lpr", Show { skip: false }).unless("--brief"),
    row("head tail", Show { skip: false }).valued("-n -c"),
    row("cut sort", Show { skip: false }).valued("-d -f -k -t -o"),
    row("gzip bzip2 xz zstd", Show { skip: false }).when("-c --stdout"),
    row("grep egrep fgrep zgrep rg ag ack", Show { skip: true }).valued(GREP_VALUED)
        .unless("-q --quiet -c --count -l --files-with-matches -L --files-without-match --files"),
    row("sed", Show { skip: true }).valued("-e --expression -f --file").unless("-i --in-place"),
    row("awk gawk mawk nawk", Show { skip: true }).valued("-F -v -f --file"),
    row("awk gawk mawk nawk", Other(interpreters::awk)).valued("-F -v -f --file"),
    row("jq yq", Show { skip: true }).valued("-f --arg --argjson"),
    row("getent", Break(SENSITIVE_FILE)).when("shadow gshadow"),
    row("git", Other(files::git_show)).sub("show cat-file"),
    row("gh", Show { skip: false }).sub("create upload").valued("-t --title -b --body -d --desc -n --notes -f --filename -l --label"),
    row("openssl", Other(files::openssl)),
    row("tar bsdtar", Other(files::tar)),
    row("zip 7z 7za rar", Other(files::pack)).unless("-d x e l t"),
    row("mail mailx mutt s-nail", SendOption("-a -A --attach")).valued("-a -A --attach -s"),
    row("curl", Other(files::curl)).valued(CURL_VALUED),
    row("wget", Other(files::wget)).valued("-O --output-document -P --directory-prefix -o -i --header -U --post-data"),
    row("wget", SendOption("--post-file --body-file -i")).valued("--post-file --body-file -i"),
    row("http https xh", Other(files::httpie)),
    row("nc ncat netcat socat telnet fetch aria2c lynx w3m links lwp-request GET ftp dig", Download),
];
