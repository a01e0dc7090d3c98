# One package for Amazon Linux 2 and 2023. `make rpm` makes the source archive, with the pinned
# wheels in it, and builds this.

%{!?python3: %global python3 /usr/bin/python3}
%global library /usr/lib/nodeprep
# The node's Python is not the builder's, so nothing is compiled or rewritten here.
%global __os_install_post %{nil}
# Amazon Linux 2's rpm can't read zstd.
%global _binary_payload w9.gzdio

Name:           nodeprep
Version:        0.1.0
Release:        1
Summary:        Prepares an Amazon EKS node and hands it to the image's own joiner
# No licence has been chosen for nodeprep itself. The others are the bundled libraries'.
License:        LicenseRef-nodeprep-not-chosen AND Apache-2.0 AND BSD-3-Clause AND MIT
Group:          System/Management
Source0:        %{name}-%{version}.tar.gz
BuildArch:      noarch
BuildRequires:  python3 >= 3.7

AutoReqProv:    no
Requires:       python3 >= 3.7
Requires:       systemd >= 219
Requires(preun): python3 >= 3.7
Provides:       bundled(python3dist(pyyaml)) = 6.0.1
Provides:       bundled(python3dist(charset-normalizer)) = 3.5.3
Provides:       bundled(python3dist(idna)) = 3.10
Provides:       bundled(python3dist(requests)) = 2.31.0
Provides:       bundled(python3dist(tenacity)) = 8.2.3
Provides:       bundled(python3dist(tomli)) = 2.0.1
Provides:       bundled(python3dist(tomli-w)) = 1.0.0
Provides:       bundled(python3dist(urllib3)) = 1.26.20

%description
nodeprep sets up a worker node's disks, proxy, certificates, files and units,
then hands it to bootstrap.sh or nodeadm. It can be run again at any moment.
Installing the package starts nothing; "nodeprep install" hooks it into the
boot.

%prep
%setup -q

%build
"%{python3}" -I packaging/assemble.py tree --wheels wheels --output tree

%install
mkdir -p %{buildroot}/etc/nodeprep/config.d
cp -a tree/. %{buildroot}

%post
systemd-tmpfiles --create /usr/lib/tmpfiles.d/nodeprep.conf >/dev/null 2>&1 || :

%preun
# A gate that outlived the program would keep kubelet down, so a failure here stops the removal.
if [ "$1" -eq 0 ] && ! /usr/bin/nodeprep uninstall; then
    echo "nodeprep stays installed: correct the above, or use rpm -e --nopreun nodeprep" >&2
    exit 1
fi

%postun
if [ "$1" -eq 0 ]; then
    rm -rf %{library}
    if [ -d /run/systemd/system ]; then systemctl daemon-reload || :; fi
fi

%posttrans
# Earlier builds leave their bytecode behind, and a single file that this replaces leaves itself.
for entry in %{library}/*; do
    grep -qF "'$entry'" /usr/bin/nodeprep || rm -rf "$entry"
done
umask 022
/usr/bin/python3 -I -m compileall -q %{library} || :
if [ -d /run/systemd/system ]; then systemctl daemon-reload || :; fi

%files
%defattr(-,root,root,755)
/usr/bin/nodeprep
%{library}
/usr/lib/systemd/system/*
/usr/lib/tmpfiles.d/nodeprep.conf
/usr/share/bash-completion/completions/nodeprep
%doc /usr/share/man/man8/nodeprep.8.gz
%license /usr/share/licenses/nodeprep
%dir /etc/nodeprep
%dir /etc/nodeprep/config.d
