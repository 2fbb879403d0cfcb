@echo off
rem Runs a task with the tool's pinned dependencies, which it installs into .venv once.
rem   .\run.cmd setup             any task
rem   .\run.cmd nox -s smoke-cpu  the pinned Nox
setlocal DisableDelayedExpansion
set "TFRECIPES_PROGRAM=%~0"
set "TFRECIPES_ROOT=%~dp0."
if not exist "%~dp0.venv\Scripts\python.exe" goto find
"%~dp0.venv\Scripts\python.exe" -I "%~dp0src\bootstrap.py" "%~dp0." --is-ready >nul 2>&1
if %errorlevel% equ 0 goto start

:find
rem The Store's stub fails this test too. A bundle's copy has wheels for some Pythons alone.
rem An activated .venv is passed over, as its Python would hold open the folder that must move.
set "TFRECIPES_SUITS=import os, ssl, sys, venv; f = os.environ['TFRECIPES_ROOT'] + '/wheels/pythons'; v = '{}.{}'.format(*sys.version_info); assert sys.version_info >= (3, 9) and 'AMD64' in sys.version and (not os.path.exists(f) or v in open(f).read().split()) and os.path.realpath(sys.prefix) != os.path.realpath(os.environ['TFRECIPES_ROOT'] + '/.venv')"
set "TFRECIPES_FOUND="
if defined TFRECIPES_PYTHON call :try "%%TFRECIPES_PYTHON%%"
call :try python
call :try py -3
for %%v in (3.13 3.12 3.11 3.10 3.9) do call :try py -%%v-64
for %%c in (miniconda3 anaconda3 miniforge3) do call :try "%%USERPROFILE%%\%%c\python.exe"
if defined TFRECIPES_FOUND goto install
echo error: tfrecipes needs a 64-bit Python 3.9 or later, and found none. 1>&2
echo   fix: Install one from python.org, or name it in the variable TFRECIPES_PYTHON. 1>&2
exit /b 3

:try
if defined TFRECIPES_FOUND exit /b
%* -I -c "%TFRECIPES_SUITS%" >nul 2>&1
if %errorlevel% equ 0 set TFRECIPES_FOUND=%*
exit /b

:install
%TFRECIPES_FOUND% -I "%~dp0src\bootstrap.py" "%~dp0."
if %errorlevel% neq 0 exit /b %errorlevel%

:start
if [%1]==[nox] goto nox
"%~dp0.venv\Scripts\python.exe" -I -m tfrecipes %*
exit /b %errorlevel%

:nox
"%~dp0.venv\Scripts\python.exe" -I -c "import sys, nox; del sys.argv[3]; nox.main()" -f "%~dp0noxfile.py" %*
exit /b %errorlevel%
