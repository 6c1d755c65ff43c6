"""The packages that a cell can import without installing them. The host installs no others.

Each is well known, comes as wheels, and has the same owner under both of its names.
"""

_SAME_NAME = (
    *("numpy", "pandas", "scipy", "sympy", "mpmath", "statsmodels", "networkx", "numexpr"),
    *("polars", "pyarrow", "duckdb", "sqlalchemy", "xarray", "h5py", "shapely", "joblib"),
    *("matplotlib", "seaborn", "plotly", "tabulate", "tqdm", "jinja2", "markdown"),
    *("openpyxl", "xlrd", "xlsxwriter", "pypdf", "pdfplumber", "lxml", "html5lib"),
    *("requests", "httpx", "aiohttp", "urllib3", "pytz", "tzdata", "regex", "chardet"),
    *("toml", "tomlkit", "xmltodict", "psutil", "sortedcontainers", "rapidfuzz"),
)

# The distribution for each name that is imported.
USUAL = {name: name for name in _SAME_NAME} | {
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "more_itertools": "more-itertools",
    "mpl_toolkits": "matplotlib",
    "pptx": "python-pptx",
    "pylab": "matplotlib",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}

# Installed along with a package that looks for them only once, while it is imported.
COMPANIONS = {"beautifulsoup4": ("lxml",)}
