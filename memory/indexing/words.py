"""Tokenizes and hashes text for keyword search. It runs in Python, to be independent of the database's locale."""

import re
import unicodedata
from functools import lru_cache
from hashlib import blake2b
from zlib import crc32

from py_rust_stemmers import SnowballStemmer

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts that do not delimit words with spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out their vowel signs
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+)")
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_CONTRACTION = re.compile(r"(?<=\w)['’](?:s|m|d|re|ve|ll)\b")
_NEGATION = re.compile(r"\b\w+n['’]t\b")
_CODE = re.compile(r"\b[a-z0-9]{1,20}(?:[-_/.][a-z0-9]{1,20}){1,8}\b")
_CODE_PART = re.compile(r"[a-z]+|[0-9]+")

_STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being both but by can
    could did do does doing during each for from had has have having he her here hers herself him himself
    his how i if in into is it its itself just me more most my myself of on once only or other our ours out
    over own same she should so some such than that the their theirs them themselves then there these they
    this those through to too until up us very was we were what when where which while who whom whose why
    will with would you your yours yourself""".split()  # noqa: SIM905
)

# Irregular forms that the stemmer does not reduce to their root. A query for "buy" must match "bought".
_IRREGULAR_FORMS = {
    form: forms.split("/")[0]
    for forms in """become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came draw/drew/drawn drink/drank drive/drove/driven
    eat/ate/eaten fall/fell/fallen feel/felt find/found fly/flew/flown forget/forgot/forgotten get/got/gotten
    give/gave/given go/went/gone/goes grow/grew/grown hear/heard hold/held keep/kept know/knew/known
    lose/lost make/made man/men meet/met pay/paid person/people ride/rode/ridden run/ran say/said see/saw/seen
    sell/sold send/sent sing/sang/sung sleep/slept speak/spoke/spoken spend/spent steal/stole/stolen swim/swam
    take/took/taken teach/taught tell/told think/thought throw/threw/thrown wear/wore/worn wife/wives win/won
    woman/women write/wrote/written""".split()  # noqa: SIM905
    for form in forms.split("/")[1:]
}

_stemmer = SnowballStemmer("english")


def normalize_text(text: str) -> str:
    """Case-fold `text`, and remove accents and width variants."""
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text))).casefold()


def tokenize_text(text: str) -> list[str]:
    """Split `text` into words, without stop words. Scripts without spaces yield character unigrams and bigrams."""
    text = _NEGATION.sub("not", _CONTRACTION.sub("", normalize_text(text)))
    tokens: list[str] = []
    for unspaced, word in _WORD.findall(text):
        if unspaced:
            tokens += [*unspaced, *(unspaced[index : index + 2] for index in range(len(unspaced) - 1))]
        elif word not in _STOP_WORDS:
            tokens.append(word)
            if word.isascii() and not word.isalpha() and not word.isdigit():
                tokens += _CODE_PART.findall(word)  # "1042" matches "AB1042"
    # "AB1042" matches "AB-1042", and a whole code outscores others that share a part of it.
    return tokens + ["".join(_CODE_PART.findall(code)) for code in _CODE.findall(text)]


@lru_cache(maxsize=20_000)
def hash_stem(word: str) -> int:
    """Return the term of `word`: a 31-bit hash of its stem."""
    return crc32(_stemmer.stem_word(_IRREGULAR_FORMS.get(word, word)).encode()) >> 1


def extract_terms(text: str) -> list[int]:
    """Return the term of each token of `text`, in order."""
    return [hash_stem(word[:64]) for word in tokenize_text(text)]


def compute_digest(text: str) -> int:
    """Return a 64-bit hash of `text` that ignores case, whitespace and trailing full stops."""
    normalized = " ".join(text.casefold().split()).rstrip(".。")
    return int.from_bytes(blake2b(normalized.encode(), digest_size=8).digest(), signed=True)
