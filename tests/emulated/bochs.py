"""Runs a shell script on Linux in Bochs, which unlike qemu has AVX-512."""

import base64
import io
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

# It leaves through the serial port, since that needs no driver from a module.
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /dev /out && mount -t proc proc /proc && mount -t devtmpfs dev /dev
sh /script >/out/log 2>&1
{ echo BEGIN && tar -cz -C /out . | base64 && echo END; } >/dev/ttyS0
sleep 1 # For the last bytes to leave.
poweroff -f
"""

# Linux must not use these features, which Bochs reports but does not have as Linux expects.
UNUSED = "xsaves,xsavec,pku,fsrm"
BOOT = f"""default linux
label linux
  kernel /vmlinuz
  append initrd=/initrd console=ttyS0,115200 quiet mitigations=off clearcpuid={UNUSED}
"""

MACHINE = """
cpu: model=tigerlake, ips=200000000, reset_on_triple_fault=0
memory: guest=512, host=512
romimage: file=/usr/share/bochs/BIOS-bochs-latest
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.txt
clock: sync=none
display_library: term
sound: driver=dummy
speaker: enabled=0
log: bochs.log
"""


def shell(command, folder):
    return subprocess.check_output(command, shell=True, cwd=folder, text=True)


def refuses(executable):
    """Bochs 2.7 and 3.0 trap on a gather whose indices are in a register from 16 up, wrongly."""
    code = executable.read_bytes()
    for start in re.finditer(b"\x7fELF", code):
        command = ["llvm-objdump", "--disassemble", "-"]
        text = subprocess.check_output(command, input=code[start.start() :])
        if re.search(rb"gather.*,%[xyz]mm(1[6-9]|[23]\d)[,)]", text):
            return True
    return False


def run(root, programs, script):
    """`root` becomes the guest's, with `programs` in /bin. Returns the files left in /out."""
    unpack = Path(__file__).with_name("unpack_debian.sh")
    linux = Path(os.environ["GEMMSMITH_DEV_CACHE"]) / "linux"
    subprocess.run([unpack, linux, "amd64", "linux-image-cloud-amd64"], check=True)
    folder = root.parent
    (root / "bin").mkdir()
    shutil.copy("/bin/busybox", root / "bin")
    for program in programs:
        shutil.copy(program, root / "bin")
        for library in re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True)):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    (root / "script").write_text(script)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)

    disc = folder / "disc"
    disc.mkdir()
    shutil.copy(next(linux.glob("boot/vmlinuz-*")), disc / "vmlinuz")
    shutil.copy("/usr/lib/ISOLINUX/isolinux.bin", disc)
    shutil.copy("/usr/lib/syslinux/modules/bios/ldlinux.c32", disc)
    (disc / "isolinux.cfg").write_text(BOOT)
    shell("find . | cpio --quiet --create --format=newc >../disc/initrd", root)
    bootable = "-b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table"
    shell(f"xorriso -as mkisofs -quiet {bootable} -o boot.iso disc", folder)

    (folder / "bochsrc").write_text(MACHINE)
    (folder / "debugger").write_text("continue\nquit\n")
    # It reports being switched off as a panic, so only its output tells.
    done = subprocess.run(
        ["bochs", "-q", "-f", "bochsrc", "-rc", "debugger"],
        cwd=folder,
        env=os.environ | {"TERM": "dumb"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=600,
        check=False,
    )
    assert (folder / "serial.txt").exists(), done.stderr
    said = (folder / "serial.txt").read_text()
    found = re.search(r"BEGIN\n(.*)END", said, re.DOTALL)
    assert found, said
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(found[1]))) as archive:
        return {Path(x.name).name: archive.extractfile(x).read() for x in archive if x.isfile()}
