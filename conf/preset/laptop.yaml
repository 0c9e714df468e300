# @package _global_
# Minutes on two cores, with no download.
preset: laptop
