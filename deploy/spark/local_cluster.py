"""A local Spark cluster with two single-core executors on loopback, for the tests and the benchmark."""

import os
import sys
from pathlib import Path

import pyspark

SETTINGS = {
    "spark.master": "local-cluster[2,1,1024]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "FATAL",
}


def configure_environment(directory: Path) -> None:
    """Sets the environment, so that Spark uses this Python and writes only under `directory`."""
    # Workers keep a copy of every shipped file under Spark's home, and never remove it.
    spark_home = directory / "spark"
    spark_home.mkdir()
    for subdirectory in ("bin", "jars", "python"):
        (spark_home / subdirectory).symlink_to(Path(pyspark.__file__).parent / subdirectory)
    os.environ.update(
        SPARK_HOME=str(spark_home),
        SPARK_LOCAL_DIRS=str(directory),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
        PYSPARK_PYTHON=sys.executable,
        PYSPARK_DRIVER_PYTHON=sys.executable,
    )
