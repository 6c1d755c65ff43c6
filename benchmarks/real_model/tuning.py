"""The tasks to tune on. The questions and the faults are model-written.

Data: vega_datasets 0.9.0 (MIT; its files are from NOAA, the US Bureau of Labor Statistics, the US
Energy Information Administration, OurAirports and others, as its dataset_info.json says).
Code: inflection 0.5.1 (MIT, Janne Vanhala) and toolz 1.0.0 (BSD, Matthew Rocklin).
"""

import datetime
import functools
import hashlib
import json
import math
from collections import Counter
from statistics import mean, median

from kinds import computing, data, excerpt, fix, long_input, rows


def tasks(package):
    vega = package("vega_datasets==0.9.0")

    def read(name):
        return vega.text(f"vega_datasets/_data/{name}")

    yield from sums()
    yield from questions(read)
    yield from fixes(package("inflection==0.5.1"), package("toolz==1.0.0"))
    yield from long_inputs(read)


def sums():
    primes = [n for n in range(2, 3000) if all(n % d for d in range(2, math.isqrt(n) + 1))]
    yield computing("What is 48271 * 69621?", 48271 * 69621)
    yield computing("Add up all the primes below 3000 for me.", sum(primes))
    yield computing(
        "How many days are there from 14 March 1987 to 2 November 2031?",
        (datetime.date(2031, 11, 2) - datetime.date(1987, 3, 14)).days,
    )
    yield computing("I need the sum of the digits of 3**200.", sum(map(int, str(3**200))))
    yield computing(
        "I put 7350 euros in an account at 3.85% a year, compounded yearly. What's the balance "
        "after 17 years, to the cent?",
        7350 * 1.0385**17,
        2,
    )
    yield computing(
        "how many integers from 1 to 50000 are divisible by 7 or 11 but not by 5",
        sum((n % 7 == 0 or n % 11 == 0) and n % 5 != 0 for n in range(1, 50001)),
    )
    yield computing("In how many ways can I choose 9 cards out of 47?", math.comb(47, 9))
    yield computing(
        "Give me the median of these: 812, 47, 391, 655, 208, 974, 133, 560, 729, 86, 444, 301.",
        median([812, 47, 391, 655, 208, 974, 133, 560, 729, 86, 444, 301]),
        1,
    )
    yield computing("Compute 1234 to the power 567, modulo 100003.", pow(1234, 567, 100003))
    yield computing(
        "Take the MD5 hash of the text 'lantern' and tell me its first byte as a decimal number.",
        hashlib.md5(b"lantern").digest()[0],
    )


def questions(read):
    def about(name):
        text = read(name)
        parsed = json.loads(text) if name.endswith(".json") else rows(text)
        return functools.partial(data, name, text), parsed

    ask, days = about("seattle-weather.csv")
    yield ask(
        "In seattle-weather.csv, on how many days is the weather 'fog'?",
        sum(day["weather"] == "fog" for day in days),
    )
    yield ask(
        "What's the average of the temp_max column in seattle-weather.csv? Two decimals is fine.",
        mean(float(day["temp_max"]) for day in days),
        2,
    )
    ask, prices = about("stocks.csv")
    yield ask(
        "Look at stocks.csv and tell me the highest price that IBM reached.",
        max(float(row["price"]) for row in prices if row["symbol"] == "IBM"),
        2,
    )
    yield ask("How many rows of data does stocks.csv have, not counting the header?", len(prices))
    ask, cars = about("cars.json")
    yield ask(
        "cars.json is a list of cars. How many of them have Origin 'Japan'?",
        sum(car["Origin"] == "Japan" for car in cars),
    )
    yield ask(
        "What does the heaviest car in cars.json weigh?", max(car["Weight_in_lbs"] for car in cars)
    )
    ask, power = about("iowa-electricity.csv")
    yield ask(
        "Total up net_generation for the source Renewables in iowa-electricity.csv.",
        sum(int(row["net_generation"]) for row in power if row["source"] == "Renewables"),
    )
    ask, plots = about("barley.json")
    sites = [plot["site"] for plot in plots]
    yield ask(
        "Which site has the lowest mean yield in barley.json?",
        min(sites, key=lambda site: mean(p["yield"] for p in plots if p["site"] == site)),
        names=sites,
    )
    ask, months = about("us-employment.csv")
    yield ask(
        "us-employment.csv has one row per month. In how many months was nonfarm_change negative?",
        sum(int(month["nonfarm_change"]) < 0 for month in months),
    )
    yield ask(
        "From us-employment.csv, I need the lowest value in the construction column.",
        min(int(month["construction"]) for month in months),
    )


def fixes(inflection, toolz):
    words = inflection.text("inflection/__init__.py")
    lists, dicts = toolz.text("toolz/itertoolz.py"), toolz.text("toolz/dicttoolz.py")
    yield fix(
        "ordinalize(13) in ordinals.py gives '13rd'. Please fix it.",
        "ordinals.py",
        excerpt(words, "ordinal", "ordinalize"),
        ("(11, 12, 13)", "(11, 12)"),
        [f"ordinalize({n})" for n in (13, 113, 3, 23, 11, 12, 1, 40)],
    )
    yield fix(
        "python test_counting.py fails. Fix the bug in counting.py.",
        "counting.py",
        excerpt(lists, "frequencies", imports="collections"),
        ("d[item] += 1", "d[item] = 1"),
        ["frequencies('abca')", "frequencies([])", "frequencies([2, 2, 2, 5])"],
        shown=1,
    )
    yield fix(
        "underscore() in casing.py should return lower case, but I get DEVICE_TYPE for "
        "'DeviceType'. Can you correct the file?",
        "casing.py",
        excerpt(words, "underscore", imports="re"),
        ("word.lower()", "word.upper()"),
        ["underscore('DeviceType')", "underscore('IOError')", "underscore('a-b')"],
    )
    yield fix(
        "There's a bug in ends.py: tail(2, [10, 20, 30, 40, 50]) should be [40, 50]. Fix it.",
        "ends.py",
        excerpt(lists, "tail", imports="collections"),
        ("seq[-n:]", "seq[n:]"),
        ["tail(2, [10, 20, 30, 40, 50])", "tail(1, 'abc')", "tail(2, iter([1, 2, 3]))"],
    )
    yield fix(
        "Calling take_nth from stepping.py raises NameError. Make it work.",
        "stepping.py",
        excerpt(lists, "take_nth", imports="itertools"),
        ("import itertools\n\n\n", ""),
        ["list(take_nth(2, [1, 2, 3, 4, 5]))", "list(take_nth(3, iter(range(10))))"],
    )
    yield fix(
        "valfilter in filters.py keeps exactly the items it should drop. Please repair it.",
        "filters.py",
        excerpt(dicts, "valfilter"),
        ("if predicate(v)", "if not predicate(v)"),
        ["valfilter(lambda v: v > 1, {'a': 1, 'b': 2})", "valfilter(bool, {1: 0, 2: 3, 4: 5})"],
    )
    yield fix(
        "Get test_dashes.py to pass without changing the test.",
        "dashes.py",
        excerpt(words, "dasherize"),
        ("replace('_', '-')", "replace('-', '_')"),
        ["dasherize('puni_puni')", "dasherize('a_b_c')", "dasherize('x-y')"],
        shown=1,
    )
    yield fix(
        "isdistinct([1, 2, 3]) returns False, and it should be True. The code is in distinct.py; "
        "fix it there.",
        "distinct.py",
        excerpt(lists, "isdistinct"),
        ("len(seq) == len", "len(seq) != len"),
        ["isdistinct([1, 2, 3])", "isdistinct('hello')", "isdistinct(iter([1, 1]))"],
    )
    yield fix(
        "I can't import labels.py, it has a syntax error. Could you sort that out?",
        "labels.py",
        excerpt(words, "humanize", imports="re"),
        ("word.replace('_', ' ')", "word.replace('_', ' '"),
        ["humanize('employee_salary')", "humanize('author_id')"],
    )
    yield fix(
        "count() in sizes.py is off by one for generators: count(x for x in 'abc') gives 4. "
        "Fix that.",
        "sizes.py",
        excerpt(lists, "count"),
        ("sum(1 for i in seq)", "sum(1 for i in seq) + 1"),
        ["count(x for x in 'abc')", "count([1, 2])", "count(iter([]))"],
    )


def long_inputs(read):
    def about(name):
        return functools.partial(long_input, name, read(name)), rows(read(name))

    ask, ports = about("airports.csv")
    yield ask(
        "Here is a CSV of airports. How many have TX in the state column?",
        sum(port["state"] == "TX" for port in ports),
    )
    yield ask(
        "What latitude does the attached list give for the airport with the code RKS?",
        next(float(port["latitude"]) for port in ports if port["iata"] == "RKS"),
        2,
    )
    yield ask(
        "In this airport table, how many different values does the city column have?",
        len({port["city"] for port in ports}),
    )
    yield ask(
        "How many lines of this text contain the word Municipal?",
        sum("Municipal" in line for line in read("airports.csv").splitlines()),
    )
    ask, hours = about("seattle-temps.csv")
    temps = [float(hour["temp"]) for hour in hours]
    yield ask("These are hourly temperatures. What is the highest one?", max(temps), 2)
    yield ask(
        "Count the readings in the attached data where temp is above 70.",
        sum(temp > 70 for temp in temps),
    )
    yield ask(
        "What was the temperature at 2010/08/19 15:00, according to this log?",
        next(float(hour["temp"]) for hour in hours if hour["date"] == "2010/08/19 15:00"),
        2,
    )
    ask, hours = about("sf-temps.csv")
    temps = [float(hour["temp"]) for hour in hours]
    yield ask("Work out the mean temp in this CSV, to two decimal places.", mean(temps), 2)
    yield ask(
        "I've attached a year of readings. Which temp value occurs most often?",
        Counter(temps).most_common(1)[0][0],
        2,
    )
    yield ask(
        "From the data I gave you, what's the lowest temp in October (dates starting 2010/10)?",
        min(float(hour["temp"]) for hour in hours if hour["date"].startswith("2010/10")),
        2,
    )
