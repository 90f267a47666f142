"""The letters that name axes, and the alphabets in which they mean the same."""

_CONVOLUTION_AXES = ("nchw", "ncdhw")  # of a feature map or a weight
_WEIGHT_AXES = ("oihw", "oidhw")
_POSITIONS = ("abcd", "abcde")  # as oneDNN counts them
_ALPHABET = "abcdefghijklmnopqrstuvwxyz"
_CUSTOMARY_ORDERS = ("goidhw", "ncdhw", "mk", _ALPHABET)


def _is_order_of(letters: str, alphabets: tuple[str, ...]) -> bool:
    return any(sorted(letters.lower()) == sorted(alphabet) for alphabet in alphabets)


def is_nchw(letters: str) -> bool:
    """Whether they are an order of NCHW or NCDHW."""
    return _is_order_of(letters, _CONVOLUTION_AXES)


def is_oihw(letters: str) -> bool:
    return _is_order_of(letters, _WEIGHT_AXES)


def are_positions(letters: str) -> bool:
    """Whether they are an order of an unbroken run a, b, c, ..."""
    return _is_order_of(letters, (_ALPHABET[: len(letters)],))


def as_nchw(letters: str) -> str:
    """In lower case, and in the letters of NCDHW if they stand for those.

    >>> as_nchw("IHWO"), as_nchw("acdb"), as_nchw("GOIHW")
    ('chwn', 'nhwc', 'goihw')
    """
    letters = letters.lower()
    for alphabets in (_WEIGHT_AXES, _POSITIONS):
        for alphabet, usual in zip(alphabets, _CONVOLUTION_AXES):
            if _is_order_of(letters, (alphabet,)):
                return letters.translate(str.maketrans(alphabet, usual))
    return letters


def name_same_axes(first: str, second: str) -> bool:
    return sorted(as_nchw(first)) == sorted(as_nchw(second))


def in_customary_order(letters: str) -> str:
    """
    >>> in_customary_order("hwio"), in_customary_order("km"), in_customary_order("bhds")
    ('oihw', 'mk', 'bhds')
    """
    for order in _CUSTOMARY_ORDERS:
        if set(letters) <= set(order) and (order != _ALPHABET or are_positions(letters)):
            return "".join(letter for letter in order if letter in letters)
    return letters
