"""The flags of each launcher, as the program itself lists them.

Left out on purpose, so that they are not understood: flags with which the first argument is no package (`--call`,
`--shell-mode`, `--rootfs`, `--path`), and those with which nothing is started (`--help`).
"""

from typing import NamedTuple


class Flags(NamedTuple):
    """Flags parted by white space. They stay text until one is looked up, which keeps the import cheap."""

    switches: str = ""
    valued: str = ""

    def plus(self, switches: str = "", valued: str = "") -> "Flags":
        return Flags(f"{self.switches} {switches}", f"{self.valued} {valued}")


# npm 11.19: the definitions and shorthands of @npmcli/config. npx-cli.js gives `-p` and `-n` other meanings.
_NPM = Flags(
    switches="""
    -B -D -E -O -P -S -a -d -dd -ddd -f -g -l -q -s -ws -y --all --allow-same-version --allow-scripts-pending
    --allow-scripts-pin --audit --bin-links --bypass-2fa --color --commit-hooks --dangerously-allow-all-scripts --desc
    --description --dev --diff-ignore-all-space --diff-name-only --diff-no-prefix --diff-text --dry-run
    --engine-strict --expect-results --force --foreground-scripts --format-package-lock --fund --git-tag-version
    --global --global-style --if-present --ignore-scripts --include-attestations --include-staged
    --include-workspace-root --init-private --install-links --iwr --json --legacy-bundling --legacy-peer-deps --link
    --local --long --no --offline --omit-lockfile-registry-resolved --optional --package-lock --package-lock-only
    --packages-all --parseable --porcelain --prefer-dedupe --prefer-offline --prefer-online --production --progress
    --provenance --quiet --read-only --readonly --rebuild-bundle --save --save-bundle --save-dev --save-exact
    --save-optional --save-peer --save-prod --shrinkwrap --sign-git-commit --sign-git-tag --silent
    --strict-allow-scripts --strict-peer-deps --strict-ssl --timing --unicode --update-notifier --verbose --workspaces
    --workspaces-update --yes
    """,
    valued="""
    -C -L -m -w --_auth --access --allow-directory --allow-file --allow-git --allow-remote --allow-scripts --also
    --audit-level --auth-type --before --ca --cache --cache-max --cache-min --cafile --cert --cidr --cpu --depth
    --diff --diff-dst-prefix --diff-src-prefix --diff-unified --editor --enjoy-by --expect-result-count --expires
    --fetch-retries --fetch-retry-factor --fetch-retry-maxtimeout --fetch-retry-mintimeout --fetch-timeout --git
    --globalconfig --heading --https-proxy --include --init-author-email --init-author-name --init-author-url
    --init-license --init-module --init-type --init-version --init.author.email --init.author.name --init.author.url
    --init.license --init.module --init.version --install-strategy --key --libc --local-address --location
    --lockfile-version --loglevel --logs-dir --logs-max --maxsockets --message --min-release-age
    --min-release-age-exclude --name --node-gyp --node-options --noproxy --omit --only --orgs --orgs-permission --os
    --otp --pack-destination --package --packages --packages-and-scopes-permission --password --prefix --preid
    --provenance-file --proxy --reg --registry --replace-registry-host --save-prefix --sbom-format --sbom-type --scope
    --scopes --script-shell --searchexclude --searchlimit --searchopts --searchstaleness --shell --tag
    --tag-version-prefix --token-description --umask --user-agent --userconfig --viewer --which --workspace
    """,
)
NPM = _NPM.plus(switches="-n -p")
NPX = _NPM.plus(switches="--no-install", valued="-p")

# pnpm 10.34: the options of `dlx`, and global ones.
PNPM = Flags(
    switches="""
    -s --aggregate-output --color --ignore-workspace --parseable --silent --stream --use-stderr --workspace-root
    """,
    valued="""
    --allow-build --cpu --dir --filter --libc --loglevel --os --package --prefix --reporter --use-node-version
    """,
)

# Yarn 4: `yarn dlx --help`.
YARN = Flags(
    switches="-q --quiet",
    valued="-p --package",
)

# Bun 1.3: `bunx --help`. It also accepts npx's `--yes`.
BUN = Flags(
    switches="-y --bun --no-install --silent --verbose --yes",
    valued="-p --package",
)

# uv 0.14: its shell completion for `uv tool run`, which lists the hidden flags too.
UV = Flags(
    switches="""
    -U -n -q -v --allow-python-downloads --binary --build --build-isolation --compile-bytecode --isolated --lfs
    --managed-python --native-tls --no-binary --no-build --no-build-isolation --no-cache --no-color
    --no-compile-bytecode --no-config --no-env-file --no-index --no-installer-metadata --no-managed-python
    --no-native-tls --no-offline --no-preview --no-progress --no-python-downloads --no-refresh --no-reinstall
    --no-sources --no-system-certs --no-upgrade --offline --pre --preview --quiet --refresh --reinstall
    --show-resolution --system-certs --upgrade --verbose --no-require-build-hashes --require-build-hashes
    """,
    valued="""
    -C -P -b -c -f -i -p -w --allow-insecure-host --build-constraints --cache-dir --color --config-file
    --config-setting --config-settings-package --constraints --default-index --directory --env-file --exclude-newer
    --exclude-newer-package --extra-index-url --find-links --fork-strategy --from --index --index-strategy --index-url
    --keyring-provider --link-mode --no-binary-package --no-build-isolation-package --no-build-package
    --no-sources-package --overrides --prerelease --prerelease-package --preview-features --project --python
    --python-fetch --python-platform --python-preference --refresh-package --reinstall-package --resolution
    --torch-backend --upgrade-group --upgrade-package --with --with-editable --with-requirements
    --tls-ca-store --variants-target
    """,
)

# pipx 1.21: `pipx run --help`.
PIPX = Flags(
    switches="""
    -e -q -v --editable --fetch-missing-python --global --no-cache --no-path-check --pypackages --quiet --refresh
    --skip-maintenance --system-site-packages --verbose
    """,
    valued="-i --backend --cooldown --fetch-python --index-url --pip-args --python --python-args --spec --with",
)

# .NET SDK 10: ToolExecuteCommandDefinition in its source.
DNX = Flags(
    switches="""
    -y --allow-roll-forward --disable-parallel --ignore-failed-sources --interactive --no-cache --no-http-cache
    --prerelease --yes
    """,
    valued="-v --add-source --configfile --source --verbosity --version",
)

# What `run` takes in all three of Docker, Podman and nerdctl.
_CONTAINER_RUN = Flags(
    switches="""
    -P -d -i -q -t --detach --init --interactive --no-healthcheck --oom-kill-disable --privileged --publish-all
    --quiet --read-only --rm --sig-proxy --tty
    """,
    valued="""
    -a -e -h -l -m -p -u -v -w --add-host --annotation --attach --blkio-weight --blkio-weight-device --cap-add
    --cap-drop --cgroup-parent --cgroupns --cidfile --cpu-period --cpu-quota --cpu-rt-period --cpu-rt-runtime
    --cpu-shares --cpus --cpuset-cpus --cpuset-mems --detach-keys --device --device-read-bps --device-read-iops
    --device-write-bps --device-write-iops --dns --dns-option --dns-search --entrypoint --env --env-file --expose
    --gpus --group-add --health-cmd --health-interval --health-retries --health-start-period --health-timeout
    --hostname --ip --ip6 --ipc --label --label-file --log-driver --log-opt --mac-address --memory
    --memory-reservation --memory-swap --memory-swappiness --mount --name --net --network --oom-score-adj --pid
    --pids-limit --platform --publish --pull --restart --security-opt --shm-size --stop-signal --stop-timeout --sysctl
    --tmpfs --ulimit --user --userns --uts --volume --volumes-from --workdir
    """,
)

# Docker 28.2: `--help`, and the hidden `--net`, `--net-alias` and `--dns-opt`.
DOCKER_RUN = _CONTAINER_RUN.plus(
    switches="--disable-content-trust --use-api-socket",
    valued="""
    -c --cpu-count --cpu-percent --device-cgroup-rule --dns-opt --domainname --health-start-interval --io-maxbandwidth
    --io-maxiops --isolation --kernel-memory --link --link-local-ip --net-alias --network-alias --runtime
    --storage-opt --volume-driver
    """,
)
DOCKER = Flags(
    switches="-D --debug --tls --tlsverify",
    valued="-H -c -l --config --context --host --log-level --tlscacert --tlscert --tlskey",
)

# Podman 5.8: `--help`, and the hidden `--net`.
PODMAN_RUN = _CONTAINER_RUN.plus(
    switches="""
    --disable-content-trust --env-host --http-proxy --no-hostname --no-hosts --passwd --read-only-tmpfs --replace
    --rmi --tls-verify --unsetenv-all
    """,
    valued="""
    -c --arch --authfile --cert-dir --cgroup-conf --cgroups --chrootdirs --conmon-pidfile --creds --decryption-key
    --device-cgroup-rule --env-merge --gidmap --group-entry --health-log-destination --health-max-log-count
    --health-max-log-size --health-on-failure --health-startup-cmd --health-startup-interval --health-startup-retries
    --health-startup-success --health-startup-timeout --hosts-file --hostuser --image-volume --init-path
    --network-alias --os --passwd-entry --personality --pidfile --pod --pod-id-file --preserve-fd --preserve-fds
    --rdt-class --requires --retry --retry-delay --sdnotify --seccomp-policy --secret --shm-size-systemd --subgidname
    --subuidname --systemd --timeout --tz --uidmap --umask --unsetenv --variant
    """,
)
PODMAN = Flags(
    switches="-r --remote --syslog --transient-store",
    valued="""
    -c --cdi-spec-dir --cgroup-manager --config --conmon --connection --events-backend --hooks-dir --identity
    --imagestore --log-level --module --network-cmd-path --network-config-dir --out --root --runroot --runtime
    --runtime-flag --ssh --storage-driver --storage-opt --tls-ca --tls-cert --tls-key --tmpdir --url --volumepath
    """,
)

# nerdctl 2: container_run.go and main.go in its source.
NERDCTL_RUN = _CONTAINER_RUN.plus(
    valued="""
    --cgroup-conf --cosign-certificate-identity --cosign-certificate-identity-regexp --cosign-certificate-oidc-issuer
    --cosign-certificate-oidc-issuer-regexp --cosign-key --dns-opt --domainname --init-binary --ipfs-address
    --isolation --kernel-memory --pidfile --rdt-class --runtime --systemd --umask --verify
    """,
)
NERDCTL = Flags(
    switches="--debug --debug-full --experimental --insecure-registry --kube-hide-dupe --selinux-enabled",
    valued="""
    -H -a -n --address --bridge-ip --cdi-spec-dirs --cgroup-manager --cni-netconfpath --cni-path --data-root --host
    --host-gateway-ip --hosts-dir --namespace --snapshotter --storage-driver --userns-remap
    """,
)

# What `uv run` has beyond `UV`, as far as it takes a value.
UV_RUN = ("--extra", "--no-extra", "--group", "--no-group", "--only-group", "--package")
