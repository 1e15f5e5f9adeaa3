"""A small API of calculators to try toolcrib on: `uvicorn examples.toolbox:app` serves it."""

import base64
import calendar
import colorsys
import difflib
import hashlib
import ipaddress
import math
import re
import statistics
import textwrap
import uuid
from collections import Counter
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlsplit

from fastapi import FastAPI, Query

F = TypeVar("F", bound=Callable[..., Any])
Numbers = Annotated[list[float], Query(min_length=2, description="The values.")]
Day = Annotated[date, Query(description="A date such as 2027-03-01.")]
Small = Annotated[int, Query(ge=1, le=3999)]

app = FastAPI(title="toolbox")


def tool(function: F) -> F:
    """Serve a function as a GET operation. It is read-only if its summary opens as a read."""
    name = function.__name__
    return app.get(f"/{name}", operation_id=name, summary=function.__doc__)(function)


@tool
def business_days(start: Day, end: Day) -> int:
    """Count the working days, Monday to Friday, between two dates, both included."""
    return sum((start + timedelta(n)).weekday() < 5 for n in range((end - start).days + 1))


@tool
def days_between(start: Day, end: Day) -> int:
    """Count the calendar days from one date to another."""
    return (end - start).days


@tool
def date_after(start: Day, days: int) -> date:
    """Find the date that lies a number of days after another."""
    return start + timedelta(days)


@tool
def weekday(day: Day) -> str:
    """Find the day of the week on which a date falls."""
    return f"{day:%A}"


@tool
def week_number(day: Day) -> int:
    """Find the ISO calendar week of a date."""
    return day.isocalendar().week


@tool
def is_leap_year(year: int) -> bool:
    """Check whether a year has 366 days."""
    return calendar.isleap(year)


@tool
def current_time() -> datetime:
    """Get the date and time now, in UTC."""
    return datetime.now(UTC)


@tool
def time_of_timestamp(seconds: int) -> datetime:
    """Find the date and time of a Unix timestamp."""
    return datetime.fromtimestamp(seconds, UTC)


@tool
def roman_numeral(number: Small) -> str:
    """Show a number in Roman numerals."""
    values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1]
    signs = ["M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I"]
    numeral = ""
    for value, sign in zip(values, signs, strict=True):
        count, number = divmod(number, value)
        numeral += sign * count
    return numeral


@tool
def prime_factors(number: Small) -> list[int]:
    """List the prime factors of a number."""
    factor = next((n for n in range(2, number + 1) if number % n == 0), None)
    return [factor, *prime_factors(number // factor)] if factor else []


@tool
def greatest_common_divisor(a: int, b: int) -> int:
    """Find the largest number that divides two integers."""
    return math.gcd(a, b)


@tool
def least_common_multiple(a: int, b: int) -> int:
    """Find the smallest number that two integers both divide."""
    return math.lcm(a, b)


@tool
def combinations(items: Small, chosen: Small) -> int:
    """Count the ways to choose some items from a set, in any order."""
    return math.comb(items, chosen)


@tool
def square_root(number: Annotated[float, Query(ge=0)]) -> float:
    """Find the square root of a number."""
    return math.sqrt(number)


@tool
def binary_digits(number: int) -> str:
    """Show an integer in base 2."""
    return f"{number:b}"


@tool
def hexadecimal_digits(number: int) -> str:
    """Show an integer in base 16."""
    return f"{number:x}"


@tool
def mean(values: Numbers) -> float:
    """Find the average of a list of numbers."""
    return statistics.fmean(values)


@tool
def median(values: Numbers) -> float:
    """Find the middle value of a list of numbers."""
    return statistics.median(values)


@tool
def standard_deviation(values: Numbers) -> float:
    """Find how far a sample of numbers spreads around its mean."""
    return statistics.stdev(values)


@tool
def correlation(x: Numbers, y: Numbers) -> float:
    """Find how closely two series move together, as Pearson's r."""
    return statistics.correlation(x, y)


@tool
def percent_difference(before: float, after: float) -> float:
    """Find by how many percent a figure has grown or shrunk."""
    return (after - before) / before * 100


@tool
def compound_interest(principal: float, annual_percent: float, years: float) -> float:
    """Find what savings grow to, with interest added yearly."""
    return round(principal * math.pow(1 + annual_percent / 100, years), 2)


@tool
def loan_instalment(principal: float, annual_percent: float, months: Small) -> float:
    """Find the monthly payment of a mortgage or other fixed-rate loan."""
    rate = annual_percent / 1200
    return round(principal * rate / (1 - (1 + rate) ** -months) if rate else principal / months, 2)


@tool
def price_with_tax(net: float, tax_percent: float) -> float:
    """Find a gross price, with sales tax or VAT."""
    return round(net * (1 + tax_percent / 100), 2)


@tool
def fahrenheit(celsius: float) -> float:
    """Show a temperature in Celsius as Fahrenheit."""
    return celsius * 9 / 5 + 32


@tool
def kilometres(miles: float) -> float:
    """Show a distance in miles as kilometres."""
    return miles * 1.609344


@tool
def kilograms(pounds: float) -> float:
    """Show a weight in pounds as kilograms."""
    return pounds * 0.45359237


@tool
def litres(gallons: float) -> float:
    """Show a volume in US gallons as litres."""
    return gallons * 3.785411784


@tool
def great_circle_km(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    """Find the distance between two places on Earth from their coordinates."""
    a, b, across = map(math.radians, (lat1, lat2, lon2 - lon1))
    cosine = math.sin(a) * math.sin(b) + math.cos(a) * math.cos(b) * math.cos(across)
    return round(6371 * math.acos(max(-1, min(cosine, 1))), 1)


@tool
def circle_area(radius: float) -> float:
    """Find the area of a circle."""
    return math.pi * radius**2


@tool
def word_count(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


@tool
def frequent_words(text: str) -> list[tuple[str, int]]:
    """List the ten words that a text uses most."""
    return Counter(re.findall(r"\w+", text.lower())).most_common(10)


@tool
def slug(title: str) -> str:
    """Show a title as lower-case words with hyphens, for a URL."""
    return "-".join(re.findall(r"\w+", title.lower()))


@tool
def shortened_text(text: str, width: Annotated[int, Query(ge=10)]) -> str:
    """Show the whole words of a text that fit a length."""
    return textwrap.shorten(text, width)


@tool
def text_similarity(a: str, b: str) -> float:
    """Find how alike two strings are, from 0 to 1."""
    return difflib.SequenceMatcher(a=a, b=b).ratio()


@tool
def sha256(text: str) -> str:
    """Get the SHA-256 hash of a text."""
    return hashlib.sha256(text.encode()).hexdigest()


@tool
def base64_text(text: str) -> str:
    """Show a text as base64."""
    return base64.b64encode(text.encode()).decode()


@tool
def percent_encoding(text: str) -> str:
    """Show a text with the escapes that a URL needs."""
    return quote(text, safe="")


@tool
def url_parts(url: str) -> dict[str, str]:
    """Get the scheme, host, path, query and fragment of a URL."""
    return urlsplit(url)._asdict()


@tool
def subnet_size(cidr: str) -> int:
    """Count the IP addresses in a network such as 192.0.2.0/24."""
    return ipaddress.ip_network(cidr, strict=False).num_addresses


@tool
def random_uuid() -> uuid.UUID:
    """Get a random unique identifier."""
    return uuid.uuid4()


@tool
def colour_hue(red: int, green: int, blue: int) -> int:
    """Find the hue, in degrees, of an RGB colour."""
    return round(colorsys.rgb_to_hsv(red, green, blue)[0] * 360)
