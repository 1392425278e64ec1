# A sample of what TensorFlow 2.22 computes on libtpu's layouts. `proto` is the serialized TopologyProto.
# For each computation shape, `|` separates the replicas, and each logical core is task:device.
- shape: [v4, 2x2x1, 4]
  mesh: [2, 2, 1, 1]
  proto: !!binary |
    CgQCAgEBEAEYBCIQAAAAAAEAAAAAAQAAAQEAAA==
  replicas:
    1x1x1x1: 0:0 | 0:1 | 0:3 | 0:2
    1x2x1x1: 0:0 0:2 | 0:1 0:3
    2x2x1x1: 0:0 0:1 0:3 0:2
- shape: [v4, 2x2x4, 4]
  mesh: [2, 2, 4, 1]
  proto: !!binary |
    CgQCAgQBEAQYBCJAAAAAAAEAAAAAAQAAAQEAAAAAAQABAAEAAAEBAAEBAQAAAAIAAQACAAABAgAB
    AQIAAAADAAEAAwAAAQMAAQEDAA==
  replicas:
    1x1x1x1: 0:0 | 0:1 | 0:3 | 0:2 | 1:2 | 1:3 | 1:1 | 2:1 | 2:3 | 2:2 | 3:2 | 3:3 | 3:1 | 3:0 | 2:0 |
      1:0
    1x2x1x1: 0:0 0:2 | 0:1 0:3 | 1:1 1:3 | 2:1 2:3 | 3:1 3:3 | 3:0 3:2 | 2:0 2:2 | 1:0 1:2
    2x2x1x1: 0:0 0:1 0:3 0:2 | 1:0 1:1 1:3 1:2 | 2:0 2:1 2:3 2:2 | 3:0 3:1 3:3 3:2
- shape: [v4, 4x4x4, 4]
  mesh: [4, 4, 4, 1]
  proto: !!binary |
    CgQEBAQBEBAYBCKAAgAAAAABAAAAAAEAAAEBAAACAAAAAwAAAAIBAAADAQAAAAIAAAECAAAAAwAA
    AQMAAAICAAADAgAAAgMAAAMDAAAAAAEAAQABAAABAQABAQEAAgABAAMAAQACAQEAAwEBAAACAQAB
    AgEAAAMBAAEDAQACAgEAAwIBAAIDAQADAwEAAAACAAEAAgAAAQIAAQECAAIAAgADAAIAAgECAAMB
    AgAAAgIAAQICAAADAgABAwIAAgICAAMCAgACAwIAAwMCAAAAAwABAAMAAAEDAAEBAwACAAMAAwAD
    AAIBAwADAQMAAAIDAAECAwAAAwMAAQMDAAICAwADAgMAAgMDAAMDAwA=
  replicas:
    1x1x1x1: 0:0 | 0:1 | 1:0 | 1:1 | 1:3 | 1:2 | 0:3 | 2:1 | 3:0 | 3:1 | 3:3 | 3:2 | 2:3 | 2:2 | 2:0 |
      0:2 | 4:2 | 6:0 | 6:2 | 6:3 | 7:2 | 7:3 | 7:1 | 7:0 | 6:1 | 4:3 | 5:2 | 5:3 | 5:1 | 5:0 | 4:1 |
      8:1 | 9:0 | 9:1 | 9:3 | 9:2 | 8:3 | 10:1 | 11:0 | 11:1 | 11:3 | 11:2 | 10:3 | 10:2 | 10:0 | 8:2
      | 12:2 | 14:0 | 14:2 | 14:3 | 15:2 | 15:3 | 15:1 | 15:0 | 14:1 | 12:3 | 13:2 | 13:3 | 13:1 | 13:0
      | 12:1 | 12:0 | 8:0 | 4:0
    1x2x1x1: 0:0 0:2 | 0:1 0:3 | 1:0 1:2 | 1:1 1:3 | 3:1 3:3 | 3:0 3:2 | 2:1 2:3 | 2:0 2:2 | 6:0 6:2 |
      6:1 6:3 | 7:0 7:2 | 7:1 7:3 | 5:1 5:3 | 5:0 5:2 | 4:1 4:3 | 8:1 8:3 | 9:0 9:2 | 9:1 9:3 | 11:1 11:3
      | 11:0 11:2 | 10:1 10:3 | 10:0 10:2 | 14:0 14:2 | 14:1 14:3 | 15:0 15:2 | 15:1 15:3 | 13:1 13:3
      | 13:0 13:2 | 12:1 12:3 | 12:0 12:2 | 8:0 8:2 | 4:0 4:2
    2x2x1x1: 0:0 0:1 0:3 0:2 | 1:0 1:1 1:3 1:2 | 3:0 3:1 3:3 3:2 | 2:0 2:1 2:3 2:2 | 6:0 6:1 6:3 6:2 |
      7:0 7:1 7:3 7:2 | 5:0 5:1 5:3 5:2 | 9:0 9:1 9:3 9:2 | 11:0 11:1 11:3 11:2 | 10:0 10:1 10:3 10:2
      | 14:0 14:1 14:3 14:2 | 15:0 15:1 15:3 15:2 | 13:0 13:1 13:3 13:2 | 12:0 12:1 12:3 12:2 | 8:0 8:1
      8:3 8:2 | 4:0 4:1 4:3 4:2
    2x4x1x1: 0:0 0:1 0:3 2:1 2:3 2:2 2:0 0:2 | 1:0 1:1 1:3 3:1 3:3 3:2 3:0 1:2 | 5:0 5:1 5:3 7:1 7:3 7:2
      7:0 5:2 | 9:0 9:1 9:3 11:1 11:3 11:2 11:0 9:2 | 13:0 13:1 13:3 15:1 15:3 15:2 15:0 13:2 | 12:0 12:1
      12:3 14:1 14:3 14:2 14:0 12:2 | 8:0 8:1 8:3 10:1 10:3 10:2 10:0 8:2 | 4:0 4:1 4:3 6:1 6:3 6:2 6:0
      4:2
- shape: [v5e, 1x1, 1]
  mesh: [1, 1, 1, 1]
  proto: !!binary |
    CgQBAQEBEAEYASIEAAAAAA==
  replicas:
    1x1x1x1: 0:0
- shape: [v5e, 2x4, 4]
  mesh: [2, 4, 1, 1]
  proto: !!binary |
    CgQCBAEBEAIYBCIgAAAAAAEAAAAAAQAAAQEAAAACAAABAgAAAAMAAAEDAAA=
  replicas:
    1x1x1x1: 0:0 | 0:1 | 0:3 | 1:1 | 1:3 | 1:2 | 1:0 | 0:2
    1x2x1x1: 0:0 0:2 | 0:1 0:3 | 1:1 1:3 | 1:0 1:2
    2x2x1x1: 0:0 0:1 0:3 0:2 | 1:0 1:1 1:3 1:2
    2x4x1x1: 0:0 0:1 0:3 1:1 1:3 1:2 1:0 0:2
- shape: [v5e, 2x4, 8]
  mesh: [2, 4, 1, 1]
  proto: !!binary |
    CgQCBAEBEAEYCCIgAAAAAAEAAAAAAQAAAQEAAAACAAABAgAAAAMAAAEDAAA=
  replicas:
    1x1x1x1: 0:0 | 0:1 | 0:3 | 0:5 | 0:7 | 0:6 | 0:4 | 0:2
    1x2x1x1: 0:0 0:2 | 0:1 0:3 | 0:5 0:7 | 0:4 0:6
    2x2x1x1: 0:0 0:1 0:3 0:2 | 0:4 0:5 0:7 0:6
    2x4x1x1: 0:0 0:1 0:3 0:5 0:7 0:6 0:4 0:2
- shape: [v5e, 4x4, 4]
  mesh: [4, 4, 1, 1]
  proto: !!binary |
    CgQEBAEBEAQYBCJAAAAAAAEAAAAAAQAAAQEAAAIAAAADAAAAAgEAAAMBAAAAAgAAAQIAAAADAAAB
    AwAAAgIAAAMCAAACAwAAAwMAAA==
  replicas:
    1x1x1x1: 0:0 | 0:1 | 1:0 | 1:1 | 1:3 | 1:2 | 0:3 | 2:1 | 3:0 | 3:1 | 3:3 | 3:2 | 2:3 | 2:2 | 2:0 |
      0:2
    1x2x1x1: 0:0 0:2 | 0:1 0:3 | 1:0 1:2 | 1:1 1:3 | 3:1 3:3 | 3:0 3:2 | 2:1 2:3 | 2:0 2:2
    2x2x1x1: 0:0 0:1 0:3 0:2 | 1:0 1:1 1:3 1:2 | 3:0 3:1 3:3 3:2 | 2:0 2:1 2:3 2:2
    2x4x1x1: 0:0 0:1 0:3 2:1 2:3 2:2 2:0 0:2 | 1:0 1:1 1:3 3:1 3:3 3:2 3:0 1:2
- shape: [v5p, 2x4x4, 4]
  mesh: [2, 4, 4, 1]
  proto: !!binary |
    CgQCBAQBEAgYBCKAAQAAAAABAAAAAAEAAAEBAAAAAgAAAQIAAAADAAABAwAAAAABAAEAAQAAAQEA
    AQEBAAACAQABAgEAAAMBAAEDAQAAAAIAAQACAAABAgABAQIAAAICAAECAgAAAwIAAQMCAAAAAwAB
    AAMAAAEDAAEBAwAAAgMAAQIDAAADAwABAwMA
  replicas:
    1x1x1x1: 0:0 | 0:1 | 0:3 | 1:1 | 1:3 | 1:2 | 1:0 | 0:2 | 2:2 | 3:0 | 3:2 | 3:3 | 3:1 | 2:3 | 2:1 |
      4:1 | 4:3 | 5:1 | 5:3 | 5:2 | 5:0 | 4:2 | 6:2 | 7:0 | 7:2 | 7:3 | 7:1 | 6:3 | 6:1 | 6:0 | 4:0 |
      2:0
    1x2x1x1: 0:0 0:2 | 0:1 0:3 | 1:1 1:3 | 1:0 1:2 | 3:0 3:2 | 3:1 3:3 | 2:1 2:3 | 4:1 4:3 | 5:1 5:3 |
      5:0 5:2 | 7:0 7:2 | 7:1 7:3 | 6:1 6:3 | 6:0 6:2 | 4:0 4:2 | 2:0 2:2
    2x2x1x1: 0:0 0:1 0:3 0:2 | 1:0 1:1 1:3 1:2 | 3:0 3:1 3:3 3:2 | 5:0 5:1 5:3 5:2 | 7:0 7:1 7:3 7:2 |
      6:0 6:1 6:3 6:2 | 4:0 4:1 4:3 4:2 | 2:0 2:1 2:3 2:2
    2x4x1x1: 0:0 0:1 0:3 1:1 1:3 1:2 1:0 0:2 | 2:0 2:1 2:3 3:1 3:3 3:2 3:0 2:2 | 4:0 4:1 4:3 5:1 5:3 5:2
      5:0 4:2 | 6:0 6:1 6:3 7:1 7:3 7:2 7:0 6:2
- shape: [v6e, 2x4, 8]
  mesh: [2, 4, 1, 1]
  proto: !!binary |
    CgQCBAEBEAEYCCIgAAAAAAEAAAAAAQAAAQEAAAACAAABAgAAAAMAAAEDAAA=
  replicas:
    1x1x1x1: 0:0 | 0:1 | 0:3 | 0:5 | 0:7 | 0:6 | 0:4 | 0:2
    1x2x1x1: 0:0 0:2 | 0:1 0:3 | 0:5 0:7 | 0:4 0:6
    2x2x1x1: 0:0 0:1 0:3 0:2 | 0:4 0:5 0:7 0:6
    2x4x1x1: 0:0 0:1 0:3 0:5 0:7 0:6 0:4 0:2
- shape: [tpu7x, 2x2x1, 4]
  mesh: [2, 2, 1, 2]
  proto: !!binary |
    CgQCAgECEAEYCCIgAAAAAAAAAAEBAAAAAQAAAQABAAAAAQABAQEAAAEBAAE=
  replicas:
    1x1x1x1: 0:0 | 0:1 | 0:2 | 0:3 | 0:4 | 0:5 | 0:6 | 0:7
    1x1x1x2: 0:0 0:1 | 0:2 0:3 | 0:6 0:7 | 0:4 0:5
    1x2x1x2: 0:0 0:1 0:4 0:5 | 0:2 0:3 0:6 0:7
    2x2x1x2: 0:0 0:1 0:2 0:3 0:6 0:7 0:4 0:5
- shape: [tpu7x, 2x2x2, 4]
  mesh: [2, 2, 2, 2]
  proto: !!binary |
    CgQCAgICEAIYCCJAAAAAAAAAAAEBAAAAAQAAAQABAAAAAQABAQEAAAEBAAEAAAEAAAABAQEAAQAB
    AAEBAAEBAAABAQEBAQEAAQEBAQ==
  replicas:
    1x1x1x1: 0:0 | 0:1 | 0:2 | 0:3 | 0:4 | 0:5 | 0:6 | 0:7 | 1:0 | 1:1 | 1:2 | 1:3 | 1:4 | 1:5 | 1:6 |
      1:7
    1x1x1x2: 0:0 0:1 | 0:2 0:3 | 0:6 0:7 | 0:4 0:5 | 1:4 1:5 | 1:6 1:7 | 1:2 1:3 | 1:0 1:1
    1x2x1x2: 0:0 0:1 0:4 0:5 | 0:2 0:3 0:6 0:7 | 1:2 1:3 1:6 1:7 | 1:0 1:1 1:4 1:5
    2x2x1x2: 0:0 0:1 0:2 0:3 0:6 0:7 0:4 0:5 | 1:0 1:1 1:2 1:3 1:6 1:7 1:4 1:5
