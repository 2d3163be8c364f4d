"""Heuristics for text that identifies a person, which files and reports must not hold.

A column is judged by its name, the form of its levels and their number. A wrong True only hides
labels, so a column of many repeated levels is an identifier unless its name rules that out.
"""

import re
from collections.abc import Callable, Sequence

# Lower limits hide the levels of more columns that hold no personal data.
_MAX_ATTRIBUTE_LEVELS = 6  # in a column such as "customer", whose levels may be "new" and "loyal"
_MAX_NAME_LIKE_LEVELS = 9  # of a form such as "Ann Lee", which "New York" has too
_MAX_FREQUENT_LEVELS = 50  # of any form
_SAMPLE_SIZE = 100  # spellings; more take longer and rarely change the result


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PERSON_WORDS = _split_words("""
    account agent applicant author borrower buyer caller candidate child client contact cust
    customer doctor donor driver employee guest holder household lead manager member owner parent
    participant passenger patient payee payer person player recipient rep respondent rider seller
    sender shopper student subject subscriber teacher tenant user visitor voter who""")
_CONTACT_WORDS = _split_words("""
    addr address card cell cookie device email fax ip licence license mail mobile phone plate
    session street tel telephone""")
_IDENTIFIER_WORDS = _split_words("""
    customerid firstname forename fullname iban imei lastname msisdn nickname passport ssn surname
    uid userid username""")
_KEY_WORDS = _split_words("code guid handle hash id key login name no nr num number ref token uuid")
_NAME_QUALIFIERS = _split_words("display family first full given last maiden middle nick screen")
_NON_PERSONAL_WORDS = _split_words("""
    ad airport arm article asin barcode book branch brand browser campaign category channel city
    class color colour country county currency day department destination district domain ean genre
    group hour industry item job language locale location make market material model month movie
    occupation offer origin os page plan postal postcode product province region route segment shop
    site size sku source state station store tag timezone title topic town type upc variant version
    week year zip zipcode zone""")

_WORD_REGEX = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CONTACT_REGEX = re.compile(
    r"[^\s@](?:@|%40)[^\s@]+\.\w"  # e-mail address
    r"|(?<!\S)@\w\w"  # social media handle
    r"|\+\d(?:[ ()./-]{0,2}\d){7}"  # international telephone number
    r"|(?<![\d.])(?:\d{1,3}\.){3}\d{1,3}$"  # IPv4 address
    r"|(?:\b[0-9a-f]{1,4}::?){4}"  # IPv6 or MAC address
    r"|\b\d{3}[ ).-]{1,2}\d{2,3}[ .-]\d{4}\b"  # telephone or social security number
    r"|\b\d+\w? [\w .']+ (?:street|st|road|rd|avenue|ave|lane|drive|close|blvd)\b",
    re.IGNORECASE,
)
_OPAQUE_KEY_REGEX = re.compile(
    r"(?!\d{4}-\d\d-\d\d|\d+0 ?- ?\d+[09]$|\d+\.\d+$)"  # not a date, a range or a decimal
    r"(?:(?:[a-z]{2}\d\d)?[ (]*\d(?:[ ()./-]{0,2}\d){8,}"  # telephone, card or account number
    r"|[0-9a-f-]{16,})$",  # UUID or digest
    re.IGNORECASE,
)
_SERIAL_NUMBER_REGEX = re.compile(r"\D*\d{4,}|[a-z]+[._][a-z]+\d*$")


def is_contact_detail(text: str) -> bool:
    """Whether `text` holds an e-mail, IP or street address, a handle or a telephone number."""
    return bool(_CONTACT_REGEX.search(text))


def is_identifier_column(
    name: object, spellings: Sequence[str], level_count: int, frequent_level_count: int
) -> bool:
    """Whether the levels of a category column are likely to stand for individual people.

    >>> is_identifier_column("customerId", ["a7", "b2"], 2, 2)
    True
    >>> is_identifier_column("customer", ["new", "loyal"], 2, 2)
    False
    """

    def is_majority(predicate: Callable[[str], object]) -> bool:
        sample = spellings[:_SAMPLE_SIZE]
        return 2 * sum(bool(predicate(text)) for text in sample) > len(sample)

    words = [word.lower() for word in _WORD_REGEX.findall(str(name))]
    has_key_suffix = bool(words) and words[-1] in _KEY_WORDS
    subject = next((word for word in reversed(words) if word not in _KEY_WORDS), None)
    if is_majority(is_contact_detail) or subject in _IDENTIFIER_WORDS:
        return True
    if subject in _NON_PERSONAL_WORDS:
        return False
    is_about_person = subject in _PERSON_WORDS or subject in _CONTACT_WORDS
    if has_key_suffix and (is_about_person or subject is None or subject in _NAME_QUALIFIERS):
        return True
    if is_about_person and (level_count > _MAX_ATTRIBUTE_LEVELS or is_majority(_is_name_like)):
        return True
    return (
        frequent_level_count > _MAX_FREQUENT_LEVELS
        or is_majority(_OPAQUE_KEY_REGEX.match)
        or (level_count > _MAX_NAME_LIKE_LEVELS and is_majority(_is_name_like))
    )


def _is_name_like(text: str) -> bool:
    """Such as "Ann Lee", "LEE, ANN", "Jan van Dijk", "ann.lee", "user17" or "C00412"."""
    words = text.split()
    if len(words) == 1:
        has_person_prefix = text.lower().rstrip("0123456789").rstrip("_-#") in _PERSON_WORDS
        return bool(_SERIAL_NUMBER_REGEX.match(text)) or (has_person_prefix and text[-1].isdigit())
    return 1 < len(words) <= 5 and words[0][0].isupper() and words[-1][0].isupper()
