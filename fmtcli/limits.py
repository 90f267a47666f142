"""What fmtcli refuses outright. Each is set above what users bring; docs/files.md lists them."""

MAX_SIZE = 2**63 - 1  # of an axis, and of a tensor's element count
MAX_RANK = 32  # HDF5 and NumPy 1 hold no more
MAX_TILE = 1024  # C0 and M0; the largest in use is 256
MAX_BLOCKS = 50_000  # regular pieces of one conversion; real groupings take a few hundred
MAX_TENSORS = 500_000  # in a file or checkpoint
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit; also for indexes and sidecars
MAX_NPY_HEADER_BYTES = 2**16
MAX_DUMP_HEADER_BYTES = 2**22
MAX_PROTOBUF_FIELDS = 8_000_000  # that are read of one file; an ONNX node has about 10, an Ascend operator about 100
MAX_PICKLE_STEPS = 4_000_000  # a tensor takes about 32
MAX_ZIP_MEMBERS = MAX_TENSORS + 100  # an archive has a few members that are not tensors
MAX_NESTING = 100  # of a pickle's containers, and of ONNX subgraphs
MAX_OM_PARTITIONS = 100_000  # of an offline model; each model in it has about five
MAX_ATB_HEADER_BYTES = 2**16
MAX_HDF5_PATH_BYTES = 4096
MAX_CHUNK_BYTES = 2**31  # of an HDF5 dataset; a chunk is inflated whole
MAX_TYPED_BYTES = 2**24  # rules files, platform files and shape lists
MAX_LISTED = 200_000  # elements that `show` prints, and mismatches that `diff` lists, of one tensor
MAX_THREADS = 1024
MAX_CONV_ELEMENTS = 2**28  # of padded input, weight and result together: 2 GiB as float64
MAX_CONV_PRODUCTS = 2**40
MAX_STEPS = 32  # given with --step, or in one rule
MAX_STEP_CHARACTERS = 2**21  # a list of 250,000 positions
MAX_CAPTURES = 8  # in one pattern of a rule
MAX_RECORDED_STEPS = 200  # transpositions, reshapes and reorderings that --to origin can undo
