"""The options of every command that reads a table."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_READING = "Reading the table"

Table = Annotated[str, Argument(help="CSV, TSV, Parquet or xlsx; - is standard input.", show_default=False)]
Target = Annotated[str, Option(help="The column to predict.", metavar="COL", show_default=False)]
Features = Annotated[list[str] | None, Option(help="The columns to use; by default all others.", metavar="A,B")]
Drop = Annotated[list[str] | None, Option(help="Columns to leave out.", metavar="A,B")]
Kind = Annotated[str, Option(help="auto classifies words, or two numbers.", metavar="auto|regression|classification")]
Out = Annotated[Path | None, Option(help="The folder to write into.", metavar="DIR")]
Seed = Annotated[int, Option(help="The random seed.", min=0, metavar="N")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Scheduler = Annotated[str | None, Option(help="A Dask scheduler, whose workers share the work.", metavar="ADDRESS")]
Missing = Annotated[
    list[str] | None,
    Option(help="A further marker of a missing value, such as -200. Repeatable.", rich_help_panel=_READING),
]
Decimal = Annotated[str | None, Option(help="The decimal mark.", metavar=".|,", rich_help_panel=_READING)]
Dates = Annotated[str | None, Option(help="The order in 01/02/2024.", metavar="dmy|mdy", rich_help_panel=_READING)]
Encoding = Annotated[str | None, Option(help="The encoding of a text file.", rich_help_panel=_READING)]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.", rich_help_panel=_READING)]
SavedTask = Annotated[str | None, Option(help="The task column; by default the model's.", metavar="COL")]
ForecastFile = Annotated[Path | None, Option(help="A .csv file, or a folder; by default, standard output.")]
Task = Annotated[str | None, Option(help="The column that names each row's task, or several.", metavar="COL")]
Time = Annotated[str, Option(help="The column of dates or numbers that orders the rows.", metavar="COL|auto|none")]
Structure = Annotated[str, Option(help="single pins the single-index model.", metavar="auto|single")]
HalfLife = Annotated[float | None, Option(help="Forget rows at this pace.", metavar="ROWS")]
Key = Annotated[
    list[str] | None,
    Option(help="A column that identifies a row; repeatable. With none, every row is a new event.", metavar="COL|none"),
]
Weight = Annotated[str | None, Option(help="The column of the rows' weights.", metavar="COL")]
AllowGap = Annotated[bool, Option("--allow-gap", help="Take a time that is far from all others.")]
SavedTarget = Annotated[str | None, Option(help="The target column; by default the model's.", metavar="COL")]
