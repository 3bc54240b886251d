from benchmarks.stacks.common import use_download

use_download()
