#!/usr/bin/env bash
# deb.sh FOLDER VERSION packs the tree that `make deb` installed in FOLDER/debian/fusec, and leaves the package beside FOLDER.
set -euo pipefail
umask 022
packaging=$(realpath "$(dirname "$0")")
cd "$1"
root=debian/fusec

cp "$packaging/control" debian/
cat >debian/changelog <<END
fusec ($2) unstable; urgency=medium

  * Version $2.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -Ru -d "@${SOURCE_DATE_EPOCH:-$EPOCHSECONDS}")
END

strip $root/usr/bin/fusec
gzip -9n $root/usr/share/man/man1/fusec.1
mv $root/usr/share/doc/fusec/{LICENSE,copyright}
mkdir $root/DEBIAN
dpkg-shlibdeps $root/usr/bin/fusec
dpkg-gencontrol -P$root
dpkg-deb --root-owner-group --build $root ..
