# From the table of slices that xpk gives, at its commit 367c8382 (Google, Apache-2.0).
# `count` and `sha256` cover all of a generation's topologies, sorted as text and joined by spaces.
# `shapes` is a sample: [size name, topology, hosts, chips per host, whether the size name alone means it].
v4:
  label: tpu-v4-podslice
  count: 800
  sha256: 0cb3751774990683c66dd40dc6ae7bb4a598a0faae0f819c554038da1a12590c
  shapes:
  - [v4-8, 2x2x1, 1, 4, true]
  - [v4-16, 2x2x2, 2, 4, true]
  - [v4-32, 2x2x4, 4, 4, true]
  - [v4-64, 2x4x4, 8, 4, true]
  - [v4-128, 4x4x4, 16, 4, true]
  - [v4-256, 4x4x8, 32, 4, true]
  - [v4-256, 8x4x4, 32, 4, false]
  - [v4-384, 4x4x12, 48, 4, true]
  - [v4-384, 4x12x4, 48, 4, false]
  - [v4-512, 4x8x8, 64, 4, true]
  - [v4-512, 8x8x4, 64, 4, false]
  - [v4-1024, 8x8x8, 128, 4, true]
  - [v4-1024, 8x4x16, 128, 4, false]
  - [v4-1536, 8x8x12, 192, 4, true]
  - [v4-1536, 8x4x24, 192, 4, false]
  - [v4-4096, 8x16x16, 512, 4, true]
  - [v4-4096, 8x8x32, 512, 4, false]
  - [v4-8192, 4x4x256, 1024, 4, true]
  - [v4-8192, 8x8x64, 1024, 4, false]
v5e:
  label: tpu-v5-lite-podslice
  count: 6
  sha256: 64205e7be382b425e0440abd2c74fb6f2ce4cac47840d6483ac88f54e29ac83f
  shapes:
  - [v5litepod-8, 2x4, 2, 4, true]
  - [v5litepod-16, 4x4, 4, 4, true]
  - [v5litepod-32, 4x8, 8, 4, true]
  - [v5litepod-64, 8x8, 16, 4, true]
  - [v5litepod-128, 8x16, 32, 4, true]
  - [v5litepod-256, 16x16, 64, 4, true]
v5p:
  label: tpu-v5p-slice
  count: 414
  sha256: d816b1a43918231735c450bf000e11be7ebde55cab77566b6dcb337b605e50ea
  shapes:
  - [v5p-8, 2x2x1, 1, 4, true]
  - [v5p-16, 2x2x2, 2, 4, true]
  - [v5p-32, 2x2x4, 4, 4, true]
  - [v5p-64, 2x4x4, 8, 4, true]
  - [v5p-128, 4x4x4, 16, 4, true]
  - [v5p-256, 4x4x8, 32, 4, true]
  - [v5p-384, 4x4x12, 48, 4, true]
  - [v5p-512, 4x8x8, 64, 4, true]
  - [v5p-512, 4x4x16, 64, 4, false]
  - [v5p-1024, 8x8x8, 128, 4, true]
  - [v5p-1024, 4x8x16, 128, 4, false]
  - [v5p-1536, 8x8x12, 192, 4, true]
  - [v5p-1536, 4x8x24, 192, 4, false]
  - [v5p-4096, 8x16x16, 512, 4, true]
  - [v5p-4096, 8x8x32, 512, 4, false]
  - [v5p-8192, 16x16x16, 1024, 4, true]
  - [v5p-8192, 8x8x64, 1024, 4, false]
  - [v5p-17920, 16x20x28, 2240, 4, true]
  - [v5p-17920, 8x8x140, 2240, 4, false]
v6e:
  label: tpu-v6e-slice
  count: 8
  sha256: c96827da8471848303592dbfbc363e7c16f199d2e3f007995c41e2186906c929
  shapes:
  - [v6e-1, 1x1, 1, 1, true]
  - [v6e-4, 2x2, 1, 4, true]
  - [v6e-8, 2x4, 2, 4, true]
  - [v6e-16, 4x4, 4, 4, true]
  - [v6e-32, 4x8, 8, 4, true]
  - [v6e-64, 8x8, 16, 4, true]
  - [v6e-128, 8x16, 32, 4, true]
  - [v6e-256, 16x16, 64, 4, true]
tpu7x:
  label: tpu7x
  count: 433
  sha256: fcc2923aa099e569da6355073dc650f96a1dde6a19012e984d5f72de68b24973
  shapes:
  - [tpu7x-2, 1x1x1, 1, 1, true]
  - [tpu7x-8, 2x2x1, 1, 4, true]
  - [tpu7x-16, 2x2x2, 2, 4, true]
  - [tpu7x-32, 2x2x4, 4, 4, true]
  - [tpu7x-64, 2x4x4, 8, 4, true]
  - [tpu7x-128, 4x4x4, 16, 4, true]
  - [tpu7x-256, 4x4x8, 32, 4, true]
  - [tpu7x-384, 4x4x12, 48, 4, true]
  - [tpu7x-512, 4x8x8, 64, 4, true]
  - [tpu7x-512, 4x4x16, 64, 4, false]
  - [tpu7x-1024, 8x8x8, 128, 4, true]
  - [tpu7x-1024, 4x8x16, 128, 4, false]
  - [tpu7x-1536, 8x8x12, 192, 4, true]
  - [tpu7x-1536, 4x8x24, 192, 4, false]
  - [tpu7x-4096, 8x16x16, 512, 4, true]
  - [tpu7x-4096, 8x8x32, 512, 4, false]
  - [tpu7x-8192, 16x16x16, 1024, 4, true]
  - [tpu7x-8192, 8x8x64, 1024, 4, false]
  - [tpu7x-18432, 16x24x24, 2304, 4, true]
  - [tpu7x-18432, 8x8x144, 2304, 4, false]
