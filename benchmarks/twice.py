"""Run two copies of a command at once, and print the first one's last line with the sum of their rates."""

import json
import subprocess
import sys

if __name__ == "__main__":
    copies = [subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(copy.communicate()[0].splitlines()[-1]) for copy in copies)
    print(json.dumps(first | {"samples_per_s": first["samples_per_s"] + second["samples_per_s"]}))
