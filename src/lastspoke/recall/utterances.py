"""Tells from its words alone whether a message asks, answers, leans on another, or is a courtesy.

Length and question marks work in any language. The word lists are English.
"""

import re
from collections.abc import Callable
from typing import Generic, TypeVar

from lastspoke.recall import terms
from lastspoke.recall.english import STOP_WORDS
from lastspoke.recall.languages import language_of
from lastspoke.recall.traits import has_question_sign

T = TypeVar("T")

_SHORT, _BARE_WORDS, _OPENING, _ENDING = 80, 3, 200, 200  # in characters, but for the words
_DOCUMENT = 10_000  # a text of more characters is neither a mere question nor a courtesy

_SENTENCE = re.compile(r"[^.!?\n\u3002\uff01\uff1f\u061f]+[.!?\u3002\uff01\uff1f\u061f]*")
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]*\w[^\s\u3040-\u9fff]*")
# Most patterns read text in lower case, as IGNORECASE makes a list of words several times slower.
# Speech recognition often leaves the question mark out, and a request or an offer has none.
_ASKING = re.compile(
    r"\W*(?:(?:and|so|ok|okay|now|right|great|thanks|sorry)\W+){0,2}(?:"
    r"(?:do|does|did|are|is|were|was|have|has|can|could|will|would|shall|should|may)(?:n't)? "
    r"(?:i|you|we|he|she|it|they|that|this|there|your|my|the|any\w*)\b[^.!]*$"
    r"|(?:what|which|who|where|when|why|how)\b[^.!]*$"
    r"|(?:please |kindly )?(?:tell|give|send|read) (?:me|us)\b"
    r"|(?:please|kindly) (?:confirm|provide|enter|say|spell|state|choose|pick|reply|answer)\b"
    r"|(?:i|we)(?:'ll| will| just| also)* need (?:your|to know)\b"
    r"|(?:i|we) (?:can|could) (?:offer|(?:give|book|refund) you)\b"
    r"|your [\w ]{1,30}, please\b)"
)
_ANSWERING = re.compile(
    r"\W*(?:(?:oh|well|um|uh|hmm)\W+)?(?:yes|yeah|yep|yup|no|nope|nah|not|never|sure|maybe|only"
    r"|both|neither|either|because|about|around|just|definitely|absolutely|of course|exactly"
    r"|correct|that's right|me too|same)\b"
)
_TAKING_BACK = re.compile(
    r"\W*(?:(?:oh|well|um|uh|hmm|sorry)\W+)?(?:no|nope|not|don't|wait|hang on|actually|never ?mind"
    r"|on second thoughts?|(?:scratch|forget|cancel|leave) (?:that|it)"
    r"|i(?:'ve)? changed my mind)\b"
)
_FIRST_PERSON = re.compile(r"\b(?:i|my|me|we|our|us)\b")
_POINTER = re.compile(
    r"\b(?:it|its|them|they|their|he|him|his|she|her|those|these(?! days)|this one|that one"
    r"|the (?:same|other|first|second|last|former|latter)(?: one)?(?=\W*$| one)"
    r"|(?:that|this)(?='s|\W*$| (?:is|was|would|will|one|really|sounds|works))"
    r"|there(?!'s| (?:is|are|was|were)))\b"
)
# A pointer after one of these has something in its own message to point at.
_NAMES_A_THING = re.compile(r"\b(?i:a|an|the|my|our|your|some) \w+|(?<=\w )[A-Z][a-z]+")
_NO_SUBJECT = STOP_WORDS | {"since", "until", "long", "many", "much", "often", "one", "ones"}
_CONTINUING = re.compile(r"\W*(?:and|but|or|because|which|so that|plus|also|i mean)\b")

_COURTESY = re.compile(
    r"""\b(?:
      (?:hi|hello|hey|hiya|good\ (?:morning|afternoon|evening|night)|(?:good)?bye|thanks|thank\ you
        |cheers|take\ care|welcome(?:\ back)?)
        (?:,?\ (?-i:(?!I\b)[A-Z][a-z]+)(?=\s*(?:[!.,]|$)))?
    | (?:thanks|thank\ you)\ for\ (?:calling|waiting|holding|your\ (?:help|time|call))
    | (?:very|so)\ much | a\ lot | again | there | too | then | and | oh | ah | um+ | uh+ | hm+
    | mhm | ok(?:ay)? | al+\ ?right | great | perfect | lovely | cool | nice | awesome | brilliant
    | wonderful | excellent | sounds\ good | noted | got\ it | i\ see | understood | haha\w* | lol
    | no\ (?:problem|worries) | you(?:'re|\ are)\ welcome | my\ pleasure | any\ ?time | you\ too
    | (?:see|talk\ to|speak\ to)\ (?:you|ya)(?:\ (?:soon|later|then))? | for\ now
    | have\ a\ (?:good|great|nice|lovely|wonderful)\ (?:day|one|evening|weekend|night)
    | (?:good|nice|great)\ to\ (?:see|hear\ from|meet)\ you
    | how\ (?:are\ you(?:\ doing)?|have\ you\ been)(?:\ today)? | how's\ it\ going
    | (?:no,?\ )?that(?:'s|\ is|'ll\ be|\ will\ be)\ (?:all|everything)
    | (?:one|just\ a)\ (?:moment|second|sec)(?:,?\ please)?
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_COURTESIES = re.compile(rf"(?:\W+|{_COURTESY.pattern})*+", _COURTESY.flags)
_FIRST_OFFER = r"how (?:can|may) (?:i|we) (?:help|assist)|what can (?:i|we) (?:do for|help|get)"
_OFFER_OF_HELP = re.compile(
    rf"(?:{_FIRST_OFFER}"
    r"|(?:(?:of course|certainly|sure|(?:happy|glad) to help)\W+)?"
    r"(?:is there |was there |can i help (?:you )?with )?(?:anything|something) else"
    r"(?: (?:that )?(?:i|we) can (?:help|do|assist))?)(?: (?:for|you|with|today))*\W*$",
    re.IGNORECASE,
)
_WELCOME = re.compile(
    r"^\W*(?:hi|hello|hey|good (?:morning|afternoon|evening)|welcome)\b"
    rf"|^\W*thanks? (?:you )?for calling\b|{_FIRST_OFFER}",
    re.IGNORECASE,
)
# Apart from names, a welcome holds no other words. A line that does may tell something.
_INTRODUCING = re.compile(
    r"\b(?:this|is|it's|i'm|am|my|name|here|speaking|you've|you're|reached|through|for|calling"
    r"|contacting|to|from|at|with|of|the|your|virtual|AI|assistant|support|team|[A-Z](?:[a-z']+)?)\b"
)
_DECLINING = re.compile(r"\W*(?:no|nope|nah|nothing(?: else)?|yes)\b", re.IGNORECASE)
_OPEN_ENDINGS = (",", ":", "-", "…", "...", "\u3001", "\uff0c")


class _Cached(Generic[T]):
    """A `cached_property` without the lock that Python 3.11's takes. A turn makes hundreds."""

    def __init__(self, compute: Callable[["Utterance"], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, utterance: "Utterance", kind: object = None) -> T:
        value = utterance.__dict__[self._name] = self._compute(utterance)
        return value


class Utterance:
    """Classifies one message's text. The costly properties are computed on demand, and cached."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._opening = text[:_OPENING].replace("\u2019", "'")
        self._lower = _lower(self._opening)

    @_Cached
    def asks(self) -> bool:
        """Whether either of the message's last two sentences asks for something."""
        return any(map(_is_question, _SENTENCE.findall(self.text[-_ENDING:])[-2:]))

    @_Cached
    def only_asks(self) -> bool:
        """Whether the message is little more than a question, and so useless without its answer."""
        if len(self.text) > _DOCUMENT or not self.asks:
            return False
        told = " ".join(each for each in _SENTENCE.findall(self.text) if not _is_question(each))
        return len(told) <= _SHORT and _words(_COURTESY.sub("", told)) <= 2 * _BARE_WORDS

    @_Cached
    def reads_as_answer(self) -> bool:
        """Whether the message, if it follows a question, would be unclear without that question."""
        if _ANSWERING.match(self._lower):
            return True
        if len(self.text) <= _SHORT:  # a whole question in return opens a subject of its own
            return self.is_bare or self.points_back or not self._is_one_question
        return len(self.text) <= _OPENING and not _FIRST_PERSON.search(self._lower)

    @property
    def _is_one_question(self) -> bool:
        return len(_SENTENCE.findall(self.text)) == 1 and has_question_sign(self.text)

    @_Cached
    def takes_back(self) -> bool:
        """Whether the message opens by withdrawing what its speaker has just asked for."""
        return bool(_TAKING_BACK.match(self._lower))

    @_Cached
    def is_bare(self) -> bool:
        """Whether the message is a few words, such as "Yes." or "Penicillin.", with no "I"."""
        is_few = len(self.text) <= _SHORT and _words(self.text) <= _BARE_WORDS
        return is_few and not _FIRST_PERSON.search(self._lower)

    @_Cached
    def points_back(self) -> bool:
        """Whether the message opens by referring to a thing it has not named: "I bought it"."""
        if self._asks_with_no_subject:
            return True
        start = self._after_courtesies
        pointer = _POINTER.search(self._lower, start, start + _SHORT)
        return bool(pointer and not _NAMES_A_THING.search(self._opening, start, pointer.start()))

    @property
    def _asks_with_no_subject(self) -> bool:
        """Whether the message is a question such as "Are you sure?" or "Since when?"."""
        if len(self.text) > _SHORT or not self.text.endswith("?"):
            return False
        return _NO_SUBJECT.issuperset(re.findall(r"\w+", self._lower))

    @property
    def names_a_subject(self) -> bool:
        """Whether the message has two or more words that matter. "How can I help?" has one."""
        language = language_of(self.text)
        words = set(terms.content_words(self.text)) - terms.greeting_words(language)
        return sum(not terms.is_minor(word, language) for word in words) > 1

    @_Cached
    def may_continue(self) -> bool:
        """Whether the message is short, and opens as the second part of a sentence would."""
        if len(self.text) > _SHORT:
            return False
        return self.text[:1].islower() or self.is_bare or bool(_CONTINUING.match(self._lower))

    @property
    def is_unfinished(self) -> bool:
        return self.text.endswith(_OPEN_ENDINGS)

    def continues(self, before: "Utterance") -> bool:
        """Whether two messages of one speaker are fragments of one utterance."""
        is_run_on = before.text[-1:].isalnum() or not self.text[:1].islower() or self.is_bare
        return before.is_unfinished or (self.may_continue and is_run_on)

    @_Cached
    def _after_courtesies(self) -> int:
        return _courtesies_end(self._opening)

    @_Cached
    def is_courtesy(self) -> bool:
        """Whether the message holds only greetings, thanks, goodbyes and offers of more help."""
        if (end := self._after_courtesies) == len(self.text):
            return any(map(str.isalnum, self.text))  # an emoji alone may well mean something
        return len(self.text) <= _DOCUMENT and bool(_OFFER_OF_HELP.match(self.text, end))

    @_Cached
    def is_welcome(self) -> bool:
        """Whether an assistant's first words only greet, introduce it and offer help."""
        if len(self.text) > _OPENING or not _WELCOME.search(self._opening):
            return False
        rest = _COURTESY.sub("", _OFFER_OF_HELP.sub("", self._opening))
        return not _words(_INTRODUCING.sub("", rest))

    @_Cached
    def says_nothing_more(self) -> bool:
        """Whether the message is an answer such as "No, thanks" to an offer of more help."""
        declining = _DECLINING.match(self._opening)
        return bool(declining and _courtesies_end(self._opening, declining.end()) == len(self.text))


def _is_question(sentence: str) -> bool:
    return has_question_sign(sentence) or bool(_ASKING.match(_lower(sentence)))


def _lower(text: str) -> str:
    """Returns the text in lower case, with each character where it was."""
    return text.replace("\u0130", "i").lower()  # the one letter whose lower case is two


def _words(text: str) -> int:
    return len(_WORD.findall(text))


def _courtesies_end(text: str, start: int = 0) -> int:
    """Returns the position at which the text's opening courtesies and punctuation end."""
    match = _COURTESIES.match(text, start)
    return match.end() if match else start
