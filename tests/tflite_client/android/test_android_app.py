"""What `scripts/build_android` writes, and the sample app against a real coordinator."""

import os
import re
import shutil
import struct
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import android_runtime
import pytest
from android_runtime import PROJECT, succeed
from serving import TOKEN, assert_all_finish
from support import ROOT, csv_rows, train

import tff_fedavg as fedavg
from scripts.android import app
from scripts.android.tools import Tools

pytestmark = pytest.mark.slow
PAGE = 16384


@pytest.fixture(scope="module")
def built(java, tmp_path_factory):
    if given := os.environ.get("TFF_FEDAVG_ANDROID_BUILD"):
        folder = Path(given)
    else:
        folder = tmp_path_factory.mktemp("android") / "with space"
        options = [folder.name, f"--work_dir={folder.name}/work"]
        succeed(ROOT / "scripts/build_android", *options, cwd=folder.parent)
    (aar,), (apk,) = (folder.glob(f"*.{ending}") for ending in ("aar", "apk"))
    return aar, apk, folder / "work"


def test_the_librarys_own_tests_pass(java):
    android_runtime.maven("surefire:test")


def test_the_java_in_the_docs_compiles(java, tmp_path):
    page = (ROOT / "docs/android.md").read_text()
    service, *statements = re.findall(r"```java\n(.*?)```", page, re.DOTALL)
    packages = ["java.io", "android.content", "org.tfffedavg", "org.tfffedavg.android"]
    (source := tmp_path / "Training.java").write_text(
        "".join(f"import {package}.*;" for package in packages)
        + f"{service} class App {{ void use(Context context, byte[] pixels) throws IOException"
        + f"{{ {''.join(statements)} }} }}"
    )
    succeed("javac", "-proc:none", "-cp", java.class_path, source)


def test_the_aar_is_published_with_all_that_an_app_needs(built, tmp_path):
    aar, _, work = built
    (published,) = aar.parent.glob("maven/org/tfffedavg/tff-fedavg-android/*/*.aar")
    assert published.read_bytes() == aar.read_bytes()
    pom = ElementTree.parse(published.with_suffix(".pom"))
    assert pom.findtext("{*}packaging") == "aar"
    coordinates = ":".join(pom.findtext(f"{{*}}{n}") for n in ("groupId", "artifactId", "version"))
    for page in (PROJECT / "sample/build.gradle.kts", ROOT / "docs/android.md"):
        assert f'implementation("{coordinates}")' in page.read_text()
    with zipfile.ZipFile(aar) as outer, zipfile.ZipFile(outer.open("classes.jar")) as jar:
        assert {"AndroidManifest.xml", "proguard.txt", "R.txt"} < set(outer.namelist())
        assert all(name.startswith("org/tfffedavg") for name in jar.namelist() if ".class" in name)
    wanted = '<uses-permission android:name="android.permission.FOREGROUND_SERVICE_DATA_SYNC" />'
    own, merged = tmp_path / "own.xml", tmp_path / "merged.xml"
    own.write_text(
        f'<manifest xmlns:android="http://schemas.android.com/apk/res/android">{wanted}</manifest>'
    )
    parts = [work / "parts" / name for name in (aar.stem, "litert-api")]
    app.merge_manifests(Tools(tmp_path), own, parts, "1", merged)
    assert wanted in merged.read_text()


def test_the_apk_is_signed_aligned_small_and_asks_for_little(built):
    _, apk, work = built
    assert apk.stat().st_size < 20e6
    badging = succeed(work / "aapt2", "dump", "badging", apk)
    assert set(re.findall(r"android\.permission\.(\w+)", badging)) == {
        "INTERNET",
        "ACCESS_NETWORK_STATE",
        "RECEIVE_BOOT_COMPLETED",
    }
    assert "launchable-activity: name='org.tfffedavg.digits.DrawActivity'" in badging
    content = apk.read_bytes()
    with zipfile.ZipFile(apk) as archive:
        libraries = [one for one in archive.infolist() if one.filename.endswith(".so")]
        names = {one.filename.split("/")[2] for one in libraries}
        assert names == {"libLiteRt.so", "liblitert_jni.so"}  # So there is no Flex.
        for one in libraries:
            start = (
                one.header_offset
                + 30
                + sum(struct.unpack_from("<HH", content, one.header_offset + 26))
            )
            assert (start % PAGE, content[start : start + 4]) == (0, b"\x7fELF")
            if "64" in one.filename:
                headers = succeed("readelf", "--wide", "--segments", archive.extract(one, work))
                assert set(re.findall(r"LOAD.* (\w+)\n", headers)) == {hex(PAGE)}
        dex = archive.read("classes.dex")
    for kept in (
        "digits/DigitTrainingService",
        "digits/DigitView",
        "lite/NativeInterpreterWrapper",
    ):
        assert f"/{kept};".encode() in dex
    if not shutil.which("apksigner"):
        pytest.skip("apksigner is not installed")
    assert "(APK Signature Scheme v2): true" in succeed("apksigner", "verify", "--verbose", apk)
    succeed("zipalign", "-c", "-p", 4, apk)


@pytest.mark.long
def test_a_user_draws_joins_and_trains(built, java, digits, tmp_path, processes):
    work, classes = built[2], tmp_path / "classes"
    test = PROJECT / "sample/src/test/java/org/tfffedavg/digits/ScreensTest.java"
    succeed("javac", "-proc:none", "-cp", f"{work}/classes:{java.class_path}", "-d", classes, test)
    (classes / "com/android/tools").mkdir(parents=True)
    (classes / "com/android/tools/test_config.properties").write_text(
        f"android_merged_manifest={work}/AndroidManifest.xml\n"
        f"android_resource_apk={work}/resources.apk\nandroid_custom_package={app.PACKAGE}\n"
    )
    train(fedavg.from_arrays(*digits, [0] * len(digits[1])), "2nn", tmp_path / "first", rounds=2)
    (tmp_path / "token").write_text(TOKEN)
    flags = [f"--initial_run={tmp_path}/first", f"--token_file={tmp_path}/token"]
    flags += ["--device_test_fraction=0"]  # Which digits it held out would follow a random id.
    server = processes.serve(*flags, "--clients_per_round=1", "--rounds=3", "--learning_rate=0.01")
    options = [f"-Dcoordinator={server.url}", f"-Dtoken={TOKEN}"]
    options += [
        f"--add-opens=java.base/{p}=ALL-UNNAMED" for p in ("java.io", "jdk.internal.access")
    ]
    runner = java.command("org.junit.runner.JUnitCore", *options, first=[classes, work / "classes"])
    assert "OK (2 tests)" in succeed(*runner, f"{app.PACKAGE}.ScreensTest")
    assert_all_finish(server)
    assert [row["examples"] for row in csv_rows("run/metrics.csv")] == ["2"] * 3
