"""The one boundary to TileLang, TVM and CuTeDSL: their private names, our writes to them, and their versions.

Nothing else imports them, and `names` lists what is relied on. This file loads none of them, so that launching from a
bundle does not either.
"""
