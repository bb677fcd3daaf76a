"""Install a Python from conda-forge: get_python.py VERSION FOLDER. Needs py-rattler."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(version, folder):
    packages = await solve(
        ["conda-forge"],
        [f"python={version}"],
        virtual_packages=VirtualPackage.detect(),
    )
    await install(packages, folder, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
# The work is done, and rattler's threads now and then crash an orderly shutdown.
os._exit(0)
